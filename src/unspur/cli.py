"""The command line. It parses, calls the API and prints; results go to stdout."""

import json
import logging
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import unspur
from unspur.encode.spec import DEFAULT_ENCODER
from unspur.errors import InputError
from unspur.progress import log

app = typer.Typer(
    help="Name the shortcuts an image classifier learned, mark the wrong ones, and repair it.",
    add_completion=False,
    context_settings={"max_content_width": 100},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_FLAGGED_SHOWN = 8
_UNFLAGGED_SHOWN = 3


class _GateFailedError(Exception):
    """The only cause of exit status 1: `find` found a shortcut, or a model failed `check`."""


def _option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, **more)


Data = Annotated[str, typer.Argument(help="A folder of class folders, or a table of path, label.")]
Run = Annotated[Path, typer.Argument(help="A folder made by find or train.")]
Out = Annotated[Path, _option("The run folder to make. Its marks are kept.", metavar="RUN")]
Predictions = Annotated[
    str | None, _option("Your model's outputs: path, and a column per class.", metavar="FILE")
]
ModelClasses = Annotated[
    str | None, _option("The class of each model output: 'a,b,c' or a file.", metavar="NAMES")
]
Architecture = Annotated[
    str | None,
    _option("For a file of weights: its timm or torchvision architecture.", metavar="NAME"),
]
Preprocess = Annotated[
    str | None, _option("The model's preprocessing: JSON, or a file.", metavar="JSON")
]
Encoder = Annotated[str, _option("A CLIP-like model, by hub name or folder.", metavar="NAME")]
Exact = Annotated[bool, _option("Encode at full precision.", "--exact")]
Tiles = Annotated[bool, _option("Also look at 9 parts of each image, for small marks.", "--tiles")]
Ray = Annotated[str | None, _option("Encode on a Ray cluster, or 'local'.", metavar="ADDRESS")]
PathColumn = Annotated[str | None, _option("The table's name for 'path'.", metavar="NAME")]
LabelColumn = Annotated[str | None, _option("The table's name for 'label'.", metavar="NAME")]
Images = Annotated[
    list[str] | None,
    _option("Where the images of a table's ids are. Repeatable.", metavar="FOLDER"),
]
Target = Annotated[
    str | None,
    _option("With several labels per image: the one to take against the rest.", metavar="LABEL"),
]
Blank = Annotated[
    str | None,
    _option("What a blank label is: negative (for --target), positive or skip.", metavar="MEANING"),
]
Uncertain = Annotated[
    str | None,
    _option("What -1 is for --target: skip (default), negative or positive.", metavar="MEANING"),
]
LabelSeparator = Annotated[
    str | None, _option("Between a cell's labels: a character, 'space' or 'none'.", metavar="TEXT")
]
Splits = Annotated[
    list[str] | None,
    _option("Which split is which, as train=0,val=1,test=2.", metavar="SPLIT=VALUE"),
]
SplitColumn = Annotated[
    str | None, _option("The column of splits, or 'none' to read every row.", metavar="NAME")
]
PixelRange = Annotated[
    str | None,
    _option("The range of deep images, as 0,4095. Default: measured.", metavar="BLACK,WHITE"),
]
Embeddings = Annotated[
    str | None, _option("An .npz or .npy of the encoder's vectors for DATA.", metavar="FILE")
]
Unit = Annotated[
    str | None, _option("Rows with one value here (a patient) stay together.", metavar="COLUMN")
]
ClassNames = Annotated[
    list[str] | None,
    _option("Words for a class, or a table of class, name. Repeatable.", metavar="CLASS=WORDS"),
]
Vocabulary = Annotated[
    Path | None, _option("Phrases to use in place of the default ones, one a line.", metavar="FILE")
]
Phrases = Annotated[
    list[str] | None, _option("A phrase to add. Repeatable.", "--phrase", metavar="PHRASE")
]
EmbedImages = Annotated[
    bool, _option("Put the pictures inside report.html, to share it.", "--embed-images")
]
Val = Annotated[
    str | None, _option("Labelled images that the model was not trained on.", metavar="DATA")
]
ValPredictions = Annotated[
    str | None, _option("Outputs for --val, if not in find's table.", metavar="FILE")
]
Seed = Annotated[int, _option("The seed for every random choice.", min=0)]
Epochs = Annotated[int | None, _option("Fine-tuning and bottlenecks: passes over the data.", min=1)]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"unspur {version('unspur')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, _option("Print the version.", "--version", callback=_show_version)
    ] = False,
) -> None:
    pass


@app.command()
def find(
    data: Data,
    out: Out,
    predictions: Predictions = None,
    model: Annotated[
        str | None,
        _option("Your model: a transformers or timm folder or hub id, an .onnx file, or weights."),
    ] = None,
    model_classes: ModelClasses = None,
    architecture: Architecture = None,
    preprocess: Preprocess = None,
    trust_outputs: Annotated[
        bool, _option("Go on even if the model is no better than chance.", "--trust-outputs")
    ] = False,
    val: Annotated[
        str | None,
        _option(
            "Labelled images that the model was not trained on, or 'none'. Default: the val split "
            "beside DATA.",
            metavar="DATA",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        _option("A metadata column to audit. Repeatable.", "--column", metavar="NAME"),
    ] = None,
    unit: Unit = None,
    phrases: Phrases = None,
    vocabulary: Vocabulary = None,
    class_names: ClassNames = None,
    ranking: Annotated[str, _option("'shortcuts', or 'holmex' for the paper's.")] = "shortcuts",
    background: Annotated[
        str, _option("Holmex's methods subtract this word.", metavar="WORD")
    ] = "other",
    tiles: Tiles = False,
    read_all: Annotated[bool, _option("Read every image, not just enough.", "--all")] = False,
    fail_on_shortcut: Annotated[
        bool,
        _option(
            "Exit 1 if a flagged concept is not accepted. Implies --all.", "--fail-on-shortcut"
        ),
    ] = False,
    embed_images: EmbedImages = False,
    encoder: Encoder = DEFAULT_ENCODER,
    exact: Exact = False,
    embeddings: Embeddings = None,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
    images: Images = None,
    target: Target = None,
    blank: Blank = None,
    uncertain: Uncertain = None,
    label_separator: LabelSeparator = None,
    splits: Splits = None,
    split_column: SplitColumn = None,
    pixel_range: PixelRange = None,
    ray: Ray = None,
) -> None:
    """Rank what goes with each class. Writes RUN/findings.csv and RUN/report.html."""
    options = dict(locals())
    options["transform"] = options.pop("preprocess")
    del options["fail_on_shortcut"]
    options["read_all"] = read_all or fail_on_shortcut
    run = unspur.find(**options)
    _show_findings(run)
    if fail_on_shortcut:
        _fail_on_suspects(run)


@app.command()
def train(
    data: Data,
    out: Out,
    kind: Annotated[str, _option("'prototypes' (PIP-Net) or 'concepts' (text concepts).")],
    backbone: Annotated[
        str | None, _option("Prototypes: a hub name or folder.", metavar="NAME")
    ] = None,
    train_backbone: Annotated[
        bool | None, _option("Prototypes: train the backbone too. The default on a GPU.")
    ] = None,
    epochs: Epochs = None,
    phrases: Phrases = None,
    vocabulary: Vocabulary = None,
    class_names: ClassNames = None,
    unit: Unit = None,
    seed: Seed = 0,
    embed_images: EmbedImages = False,
    encoder: Encoder = DEFAULT_ENCODER,
    exact: Exact = False,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
    images: Images = None,
    target: Target = None,
    blank: Blank = None,
    uncertain: Uncertain = None,
    label_separator: LabelSeparator = None,
    splits: Splits = None,
    split_column: SplitColumn = None,
    pixel_range: PixelRange = None,
    ray: Ray = None,
) -> None:
    """Train an interpretable classifier and report its concepts."""
    options = dict(locals())
    given = {name: value for name, value in options.items() if value is not None}
    _show_findings(unspur.train(**given))


@app.command()
def review(
    run: Run,
    browser: Annotated[bool, _option("Open the page in a browser.")] = True,
    port: Annotated[int | None, _option("Default: any free one.", min=0, max=65535)] = None,
    val: Val = None,
    predictions: ValPredictions = None,
    proxy_url: Annotated[
        str | None, _option("The address at which a notebook proxy shows the page.", metavar="URL")
    ] = None,
) -> None:
    """Serve the review page on this computer, and print its address."""
    unspur.review(**locals())


@app.command()
def mark(
    run: Run,
    concepts: Annotated[
        list[str], typer.Argument(help="Phrases, pattern:12, column:site, pixels:brightness.")
    ],
    class_name: Annotated[
        str | None, _option("Only for this class. Default: for all.", "--class", metavar="NAME")
    ] = None,
    accept: Annotated[bool, _option("The concept is fine, not a shortcut.", "--accept")] = False,
    undo: Annotated[bool, _option("Remove the mark.", "--undo")] = False,
    examples: Annotated[
        list[str] | None, _option("Images that show the one concept named.", metavar="FILE...")
    ] = None,
    reason: Annotated[str | None, _option("Why, for whoever reads the marks next.")] = None,
    name: Annotated[
        str | None, _option("The title that people read. The id stays.", metavar="TEXT")
    ] = None,
) -> None:
    """Record that concepts must not matter."""
    if examples:  # only the first file after --examples is parsed as its value
        examples = [*examples, *concepts[1:]]
        concepts = concepts[:1]
    said = unspur.Run(run).mark(
        *concepts,
        class_name=class_name,
        accept=accept,
        undo=undo,
        examples=examples,
        reason=reason,
        name=name,
    )
    print("\n".join(said))


@app.command()
def teach(
    run: Run,
    concept: Annotated[str, typer.Argument(help="A phrase, pattern:12, or a set of examples.")],
    answers: Annotated[
        Path | None, _option("A table of path, shows (yes, no or unsure).", metavar="FILE")
    ] = None,
    list_answers: Annotated[
        bool, _option("Print the answers so far, as a table to edit and give again.", "--list")
    ] = False,
    clear: Annotated[bool, _option("First withdraw all the earlier answers.", "--clear")] = False,
) -> None:
    """Record which images show a concept, and print the next ten to judge."""
    opened = unspur.Run(run)
    asked = []
    if answers or clear or not list_answers:
        asked = opened.teach(concept, answers, clear=clear)
    if list_answers:
        from unspur.data.tables import print_csv

        print_csv(opened.answers(concept), sys.stdout)
    else:
        for path in asked:
            print(path)


@app.command()
def probe(
    run: Run,
    concepts: Annotated[
        list[str] | None, typer.Argument(help="Default: blanking, crop, tint, blur and JPEG.")
    ] = None,
) -> None:
    """Run experiments on the model, and say how many answers each one changes."""
    named = concepts or []
    print(unspur.Run(run).probe(*named))


@app.command()
def fix(
    run: Run,
    method: Annotated[
        str,
        _option(
            "Black boxes: fine-tune, last-layer, blend, transfer, transfer-ensemble, zero-shot. "
            "Bottlenecks: remove, retrain, protopdebug, augment, reweight, cbdebug.",
            metavar="NAME",
        ),
    ] = "auto",
    val: Val = None,
    predictions: ValPredictions = None,
    threshold: Annotated[
        float | None,
        _option("Two classes: predict the second (or --target) from this probability up."),
    ] = None,
    prior: Annotated[
        str | None, _option("How common the classes are: 'balanced' (default) or 'training'.")
    ] = None,
    ensemble: Annotated[
        float | None, _option("transfer-ensemble: your model's weight. Default 0.5.", "--lambda")
    ] = None,
    good: Annotated[
        list[str] | None,
        _option(
            "transfer: a concept to use in place of class names. Repeatable.", metavar="PHRASE"
        ),
    ] = None,
    bank: Annotated[
        Path | None,
        _option("augment, cbdebug: images that show the marked concepts.", metavar="FOLDER"),
    ] = None,
    pixels: Annotated[
        bool | None,
        _option("augment, cbdebug: paste on the images themselves, which is slower.", "--pixels"),
    ] = None,
    first: Annotated[
        str | None, _option("cbdebug: 'augment' or 'reweight' comes first.", metavar="STEP")
    ] = None,
    epochs: Epochs = None,
    seed: Seed = 0,
    ray: Ray = None,
    undo: Annotated[
        bool, _option("Go back to the fix before the last, and to its marks.", "--undo")
    ] = False,
) -> None:
    """Fit a repair from the marks, and say what was chosen and why."""
    options = dict(locals())
    for name in ("run", "ray", "undo"):
        del options[name]
    opened = unspur.Run(run, ray=ray)
    print(opened.revert() if undo else opened.fix(**options))


@app.command()
def predict(
    run: Run,
    data: Annotated[str, typer.Argument(help="A folder of images, a table of paths, or an image.")],
    out: Annotated[Path, _option("The CSV to write.", metavar="FILE")],
    predictions: Predictions = None,
    embeddings: Embeddings = None,
    path_column: PathColumn = None,
    images: Images = None,
    ray: Ray = None,
) -> None:
    """Write a prediction and class probabilities for each image."""
    table = unspur.Run(run, ray=ray).predict(
        data,
        out=out,
        predictions=predictions,
        embeddings=embeddings,
        path_column=path_column,
        images=images,
    )
    print(f"Wrote {len(table):,} rows to {out}.")


@app.command()
def scores(
    run: Run,
    data: Annotated[str, typer.Argument(help="A folder of images, a table of paths, or an image.")],
    out: Annotated[Path, _option("The CSV to write.", metavar="FILE")],
    embeddings: Embeddings = None,
    path_column: PathColumn = None,
    images: Images = None,
    ray: Ray = None,
) -> None:
    """Write each listed or marked concept's score for each image."""
    table = unspur.Run(run, ray=ray).scores(
        data, out=out, embeddings=embeddings, path_column=path_column, images=images
    )
    concepts = len(table.columns) - 1  # the first column is the path
    print(f"Wrote {concepts:,} scores for each of {len(table):,} images to {out}.")


@app.command()
def evaluate(
    run: Run,
    data: Data,
    predictions: Predictions = None,
    as_json: Annotated[bool, _option("Print JSON.", "--json")] = False,
    name: Annotated[
        str | None, _option("What the report and the model card call this data.")
    ] = None,
    by: Annotated[
        str | None, _option("Also score each value of this column.", metavar="COLUMN")
    ] = None,
    embeddings: Embeddings = None,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
    images: Images = None,
    blank: Blank = None,
    uncertain: Uncertain = None,
    label_separator: LabelSeparator = None,
    splits: Splits = None,
    split_column: SplitColumn = None,
    ray: Ray = None,
) -> None:
    """Score before and after the fix, beside its controls, by class and by group."""
    options = dict(locals())
    for own in ("run", "ray", "as_json"):
        del options[own]
    result = unspur.Run(run, ray=ray).evaluate(**options)
    print(json.dumps(result.to_dict(), indent=1) if as_json else result)


@app.command()
def check(
    run: Run,
    data: Data,
    model: Annotated[str, _option("The new version, in any form that find takes.")],
    as_json: Annotated[bool, _option("Print JSON.", "--json")] = False,
    model_classes: ModelClasses = None,
    architecture: Architecture = None,
    preprocess: Preprocess = None,
    predictions: Annotated[
        str | None, _option("In a run made from a table: its outputs for DATA.", metavar="FILE")
    ] = None,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
    images: Images = None,
    blank: Blank = None,
    uncertain: Uncertain = None,
    label_separator: LabelSeparator = None,
    splits: Splits = None,
    split_column: SplitColumn = None,
    ray: Ray = None,
) -> None:
    """Exit 1 if a new model uses a marked concept, or is worse on a group."""
    options = dict(locals())
    options["transform"] = options.pop("preprocess")
    for own in ("run", "ray", "as_json"):
        del options[own]
    result = unspur.Run(run, ray=ray).check(**options)
    print(json.dumps(result.to_dict(), indent=1) if as_json else result)
    if not result.passed:
        raise _GateFailedError


@app.command()
def explain(
    run: Run,
    image: Annotated[Path, typer.Argument(help="One image file.")],
    predictions: Predictions = None,
) -> None:
    """Show which concepts lead to one image's prediction."""
    terms = unspur.Run(run).explain(image, predictions=predictions)
    print(f"Prediction: {terms.attrs['prediction'] or 'none (the model abstains)'}")
    if len(terms):
        print(terms.to_string(index=False, float_format="{:.3f}".format))


@app.command()
def export(
    run: Run,
    out: Annotated[Path, _option("Where to write. Nothing is overwritten.", metavar="PATH")],
    weights: Annotated[
        bool, _option("Write a weight for each training image instead.", "--weights")
    ] = False,
) -> None:
    """Write the repaired model, for use without unspur."""
    print(f"Wrote {unspur.Run(run).export(out, weights=weights)}.")


@app.command()
def report(run: Run, embed_images: EmbedImages = False) -> None:
    """Write RUN/report.html and findings.csv again."""
    print(f"Wrote {unspur.Run(run).report(embed_images=embed_images)}.")


@app.command()
def embed(
    data: Data,
    encoder: Encoder = DEFAULT_ENCODER,
    exact: Exact = False,
    tiles: Tiles = False,
    path_column: PathColumn = None,
    images: Images = None,
    pixel_range: PixelRange = None,
    ray: Ray = None,
) -> None:
    """Encode images into the cache for later commands."""
    table = unspur.embed(**locals())
    skipped = table[table.problem != ""]
    print(f"{len(table) - len(skipped):,} images are in the cache; {len(skipped):,} were skipped.")
    for path, problem in skipped.to_numpy():
        print(f"  {path}: {problem}")


@app.command()
def demo(
    out: Annotated[Path, _option("Where to put the images and the run.")] = Path("unspur-demo"),
) -> None:
    """Run the whole loop on drawn images with a planted shortcut."""
    print(unspur.demo(out))


def _show_findings(run: "unspur.Run") -> None:
    """The run's first cards: the flagged ones, or a few others if there are none."""
    for paragraph in run.conclusions:
        print(f"{paragraph}\n")
    findings = run.findings.sort_values("priority")
    flagged = findings[findings.flagged]
    if flagged.empty:
        print("No suspected shortcut was found. These come closest:")
    shown = findings.head(_UNFLAGGED_SHOWN) if flagged.empty else flagged.head(_FLAGGED_SHOWN)
    for row in shown.to_dict("records"):
        flag = "!" if row["flagged"] else " "
        is_named = row["name"] not in ("", row["concept"])
        title = f"{row['concept']} ({row['name']})" if is_named else row["concept"]
        print(f"{flag} {row['priority']}. {title}, in {row['class']}: {row['summary']}")
        if row["flagged"] and run.kind in ("table", "model"):
            print(f"     The model uses it: {row['uses']}. {row['evidence']}")
        if row["flagged"] and row["cost_evidence"]:
            print(f"     {row['cost_evidence']}")
    if len(flagged) > len(shown):
        print(f"... and {len(flagged) - len(shown):,} more that are flagged.")
    meaning = "" if flagged.empty else "! flags a suspected shortcut. "
    report = run.path / "report.html"
    print(f"\n{meaning}findings.csv lists all {len(findings):,}. See the pictures in {report}.")
    print(f"Mark what must not matter: unspur review {shlex.quote(str(run.path))}")


def _fail_on_suspects(run: "unspur.Run") -> None:
    run.training.check_readable()
    suspects = run.suspects
    if suspects.empty:
        return
    print(f"\n{len(suspects)} flagged concepts have not been accepted:")
    for class_name, concept in suspects[["class", "concept"]].to_numpy():
        print(f"  {class_name}: {concept}")
    raise _GateFailedError


def main(shortcut_status: int = 1) -> None:
    """Run a command. Bad input is one line on stderr and exit status 2."""
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except _GateFailedError:
        sys.exit(shortcut_status)
    except SystemExit as ended:  # Typer's own status for a closed pipe or an abort is 1
        sys.exit(2 if ended.code == 1 else ended.code)
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error}. Check the path, its permissions and the free space, then run this again.")


def _fail(message: str) -> None:
    print(f"unspur: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(2)
