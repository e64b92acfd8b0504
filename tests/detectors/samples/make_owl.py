"""Writes `owl/` and `owl_published.safetensors`. It needs torch and transformers, and no part of the package.

Usage: python make_owl.py FOLDER_OF_THE_TEN_PHOTOS
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.numpy import save_file
from tokenizers.pre_tokenizers import ByteLevel

HERE = Path(__file__).parent
PUBLISHED = "google/owlvit-base-patch32"
NAMES = ["person", "a red motorcycle", "traffic light", "a photo of a wooden table", "pair of skis"]
ODD_TEXTS = [
    "Man's T-SHIRT",
    "they'll 'x' it’s",
    "R2-D2 1024",
    "crème brûlée",
    "cre\u0300me",
    "猫 🙂",
    "stop!",
]
ODD_TEXTS += ["  two\t words\n", "", "a <|ENDOFTEXT|> b", "{0} & <b>", "very " * 30 + "long"]
MARKS = ["<|startoftext|>", "<|endoftext|>"]
MERGES = [("a", "n"), ("t", "o</w>"), ("p", "h"), ("ph", "o"), ("pho", "to</w>"), ("o", "f</w>")]


def token_ids(tokenizer):
    texts = NAMES + ODD_TEXTS
    ids = tokenizer(texts, padding="max_length", truncation=True, max_length=16).input_ids
    return np.int32(ids), {"names": json.dumps(NAMES), "texts": json.dumps(texts)}


def tiny(folder):
    letters = sorted(ByteLevel.alphabet())
    pieces = [*letters, *(f"{letter}</w>" for letter in letters), *map("".join, MERGES)]
    vocabulary = {piece: index for index, piece in enumerate(pieces + MARKS)}
    start, end = (transformers.AddedToken(mark, normalized=True, special=True) for mark in MARKS)
    tokenizer = transformers.CLIPTokenizer(vocabulary, MERGES, end, start, end, pad_token="!")
    shape = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.OwlViTConfig(
        text_config=shape | {"vocab_size": len(vocabulary), "bos_token_id": 0, "eos_token_id": 2},
        vision_config=shape
        | {"hidden_size": 12, "num_attention_heads": 3, "image_size": 35, "patch_size": 7},
        projection_dim=8,
    )
    torch.manual_seed(0)
    model = transformers.OwlViTForObjectDetection(config).eval()
    for name, values in model.named_parameters():  # As initialised, biases and norms would hide mistakes.
        values.normal_(1 if "norm" in name and name.endswith("weight") else 0, 0.25)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "tokenizer_config.json").unlink()
    (folder / "tokenizer.json").write_text(
        json.dumps(json.loads((folder / "tokenizer.json").read_text())) + "\n"
    )

    photo = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    pixels = transformers.OwlViTImageProcessorPil(size={"height": 35, "width": 35})(
        photo, return_tensors="pt"
    )
    found = model(
        **tokenizer(NAMES, padding="max_length", truncation=True, max_length=16, return_tensors="pt"),
        **pixels,
    )
    ids, texts = token_ids(tokenizer)
    parts = {
        "tokens": found.image_embeds,
        "text": found.text_embeds,
        "logits": found.logits,
        "boxes": found.pred_boxes,
    }
    arrays = {name: values[0].numpy() for name, values in parts.items()}
    save_file(arrays | {"photo": photo, "ids": ids}, folder / "outputs.safetensors", texts)


def published(photos, path):
    processor = transformers.OwlViTProcessor.from_pretrained(PUBLISHED)
    model = transformers.OwlViTForObjectDetection.from_pretrained(PUBLISHED).eval()
    ids, texts = token_ids(processor.tokenizer)
    arrays = {"ids": ids}
    for photo in sorted(photos.glob("*.jpg")):
        found = model(**processor(text=[NAMES], images=Image.open(photo), return_tensors="pt"))
        logits, boxes = found.logits[0].numpy(), found.pred_boxes[0].numpy()
        # The best tokens for each name, and a diagonal of the grid.
        rows = np.union1d(np.argsort(-logits, axis=0)[:5], np.arange(0, len(logits), 25)).astype(np.int16)
        arrays |= {
            f"{photo.name}.rows": rows,
            f"{photo.name}.logits": logits[rows],
            f"{photo.name}.boxes": boxes[rows],
        }
    save_file(arrays, path, texts)


if __name__ == "__main__":
    with torch.no_grad():
        tiny(HERE / "owl")
        published(Path(sys.argv[1]), HERE / "owl_published.safetensors")
