"""The configuration and the tokenizer of a very small BERT."""

import json

import numpy as np
import torch

from dgbench_plugins.toolkit import packed_text

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "fever", "fine"]
CONFIG = {
    "model_type": "bert",
    "vocab_size": len(VOCABULARY),
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "hidden_size": 32,
    "intermediate_size": 8,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}
TOKENIZER = {
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
    "model": {
        "type": "WordLevel",
        "vocab": {word: i for i, word in enumerate(VOCABULARY)},
        "unk_token": "[UNK]",
    },
}
TINY_ENCODER = {"config.json": json.dumps(CONFIG), "tokenizer.json": json.dumps(TOKENIZER)}


def packed(*columns, width=None):
    rows = packed_text.encoded(columns)
    x = np.empty((len(rows), width or packed_text.width_of(rows)), np.float32)
    packed_text.pack(rows, x)
    return torch.from_numpy(x)
