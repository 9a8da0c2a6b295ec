"""A run as cards with pictures: ``report.html``, and what the review page shares with it."""
