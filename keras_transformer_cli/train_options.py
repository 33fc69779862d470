"""The flags of `keras-transformer train`. Each is None unless given, so that a TOML file can supply it."""

import argparse

_CORPUS = "one file of pairs, or two aligned files"

# For each group, its flags: name, type, placeholder and help.
_GROUPS: dict[str, list[tuple[str, type, str, str]]] = {
    "run": [
        ("output", str, "FOLDER", "the run's folder; the same command resumes in it"),
        ("config", str, "FILE.toml", "keys are these flags with underscores; flags override it"),
        ("init-from", str, "MODEL", "fine-tune this model"),
        ("epochs", int, "N", "the length of the run (picked)"),
        ("steps", int, "N", "the length of the run, instead of --epochs"),
        ("seed", int, "N", "for the weights, dropout and the order of the data (0)"),
    ],
    "batches": [
        ("vocabulary-size", int, "N", "tokens, shared by both languages (picked)"),
        ("batch-tokens", int, "N", "in one update, on each replica (picked)"),
        ("max-length", int, "N", "skip pairs with more tokens on a side (256)"),
    ],
    "model": [
        ("preset", str, "NAME", "tiny, small, base or big (picked); the flags below change it"),
        ("num-layers", int, "N", "in the encoder and the decoder"),
        ("num-decoder-layers", int, "N", "if the decoder differs"),
        ("hidden-dim", int, "N", "the model's width"),
        ("num-heads", int, "N", "of attention"),
        ("intermediate-dim", int, "N", "the feed-forward networks' width"),
        ("normalize-first", bool, "", "pre-norm, not post-norm"),
        ("tie-embeddings", bool, "", "one matrix for source, target and output"),
        ("dropout", float, "RATE", "on sublayers and embeddings (picked)"),
        ("token-dropout", float, "RATE", "the share of input tokens to hide (picked)"),
    ],
    "optimisation": [
        ("optimizer", str, "NAME", "adam or muon (the preset's)"),
        ("schedule", str, "NAME", "inverse_square_root or warmup_hold_decay (the preset's)"),
        ("learning-rate", float, "RATE", "the peak (the paper's formula; 0.0001 with --init-from)"),
        ("warmup-steps", int, "N", "until the peak (the preset's)"),
        ("weight-decay", float, "RATE", "0 turns it off (the preset's)"),
        ("clip-norm", float, "NORM", "of the whole gradient; 0 turns it off (the preset's)"),
        ("label-smoothing", float, "RATE", "the probability spread over the vocabulary (0.1)"),
    ],
    "hardware": [
        ("accumulation-steps", int, "N", "work through each batch in N parts, to save memory (1)"),
        ("precision", str, "NAME", "float32 (default), mixed_bfloat16 or mixed_float16"),
        ("distribution", str, "NAME", "auto (default), none, mirrored or multi_worker"),
    ],
    "checkpoints and validation": [
        ("checkpoint-every", int, "STEPS", "the interval between checkpoints (picked)"),
        ("keep-checkpoints", int, "N", "beside the best, and at least as many as are averaged (3)"),
        ("average-checkpoints", int, "N", "average the last N at the end; 1 turns it off (5)"),
        ("validate-every", int, "STEPS", "the interval between validations (picked)"),
        ("monitor", str, "NAME", "bleu (default) or loss, which decides the best model"),
        ("patience", int, "N", "stop after N validations without a better model; 0 never does (0)"),
    ],
    "search, stored with the model": [
        ("beam-size", int, "N", "1 is greedy (4)"),
        ("length-penalty", float, "ALPHA", "higher gives longer text (0.6)"),
    ],
}


def add_train_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "What is marked (picked) is chosen to suit the corpus and the length of the run."
    parser.add_argument("--train", nargs="+", metavar="CORPUS", help=_CORPUS)
    parser.add_argument("--valid", nargs="+", metavar="CORPUS", help="default: pairs held out of --train")
    for title, flags in _GROUPS.items():
        group = parser.add_argument_group(title)
        for name, kind, placeholder, summary in flags:
            if kind is bool:
                group.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, help=summary)
            else:
                group.add_argument(f"--{name}", type=kind, metavar=placeholder, help=summary)
