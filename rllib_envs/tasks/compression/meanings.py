"""What each outcome means, for the dashboard and the manual."""

MEANINGS = {
    "score": "Points for the best attempt, less 1 for each invalid one. A pipeline earns its percent saved against zlib.",
    "valid": "Whether any attempt was valid.",
    "compression_ratio": "The text's size over the smallest valid output's.",
    "bits_per_byte": "The bits of that output for each byte of the text.",
    "saved_vs_zlib": "The percent by which that output is smaller than zlib's.",
    "beat_any_baseline": "Whether it is smaller than at least one of zlib, bz2 and lzma.",
    "beat_best_baseline": "Whether it is smaller than all three.",
    "beat_zlib": "Whether it is smaller than zlib's.",
    "beat_bz2": "Whether it is smaller than bz2's.",
    "beat_lzma": "Whether it is smaller than lzma's.",
    "invalid_attempts": "The attempts that were over budget, malformed or failed.",
    "regret": "The best possible score less the score.",
    "kind": "The kind of text: prose, code, JSON, a log or a table.",
}
