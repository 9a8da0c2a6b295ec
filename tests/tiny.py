"""Tiny random image-text encoders, written in a moment and loaded offline."""

from pathlib import Path


def tiny_encoder(folder, *, family="clip", seed=0, layers=2, side=32):
    """Save a random ``clip`` or ``siglip`` model with 32-dimensional vectors; return its folder."""
    import json

    import tokenizers
    import torch
    import transformers

    folder = Path(folder)
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: i for i, token in enumerate(["<pad>", "<s>", "<unk>", "</s>", *letters])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 3)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    ).save_pretrained(folder)

    tower = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    tower["num_hidden_layers"] = layers
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 3}
    config = transformers.AutoConfig.for_model(
        family,
        text_config={**tower, **ids, "vocab_size": len(vocabulary), "max_position_embeddings": 64},
        vision_config={**tower, "image_size": side, "patch_size": 8},
        projection_dim=32,
    )
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        transformers.AutoModel.from_config(config).save_pretrained(folder)

    processor = {"image_mean": [0.5, 0.45, 0.4], "image_std": [0.3, 0.25, 0.3], "resample": 3}
    processor["size"] = {"height": side, "width": side}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder
