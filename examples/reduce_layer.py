"""Replace one linear layer of a pretrained model by two thin ones, the same on every run.

    pip install huggingface_hub safetensors
    python examples/reduce_layer.py [--rank 96] [--weights FILE.safetensors] [--layer NAME]

Without --weights it downloads sentence-transformers/all-MiniLM-L6-v2, about 90 MB.
"""

import argparse
import hashlib

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import steadysvd as ss

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def create_reduced_layers(factors, bias):
    """Return two layers whose product is the nearest matrix of their rank to the weight."""
    U, S, Vh = factors
    first = torch.nn.Linear(Vh.shape[1], len(S), bias=False)
    second = torch.nn.Linear(len(S), len(U))
    first.load_state_dict({"weight": S.sqrt()[:, None] * Vh})
    second.load_state_dict({"weight": U * S.sqrt(), "bias": bias})
    return torch.nn.Sequential(first, second)


def count_agreeing_vectors(first, second):
    """Return the number of right singular vectors that point the same way."""
    return int((torch.linalg.vecdot(first.float(), second.float()) > 0.99).sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--weights", help="a safetensors file")
    parser.add_argument("--layer", default="encoder.layer.5.intermediate.dense")
    parser.add_argument("--rank", type=int, default=96)
    options = parser.parse_args()
    with safe_open(options.weights or hf_hub_download(MODEL, "model.safetensors"), "pt") as file:
        weight, bias = (file.get_tensor(f"{options.layer}.{x}").float() for x in ("weight", "bias"))

    rank = options.rank
    factors = ss.svd(weight, k=rank)
    layers = create_reduced_layers(factors, bias).requires_grad_(False)
    error = ss.schatten_norm(weight - layers[1].weight @ layers[0].weight, 2) / weight.norm()
    parameter_count = sum(parameter.numel() for parameter in layers.parameters())
    print(f"{options.layer}: {len(weight)} x {weight.shape[1]} reduced to rank {rank}")
    original_count = weight.numel() + bias.numel()
    print(f"parameters: {parameter_count:,} of {original_count:,}; relative error {error:.3f}")

    # The transpose has the same singular vectors, but a solver computes them differently.
    torch_vectors = torch.linalg.svd(weight, full_matrices=False).Vh[:rank]
    transposed_vectors = torch.linalg.svd(weight.T, full_matrices=False).U.T[:rank]
    count = count_agreeing_vectors(torch_vectors, transposed_vectors)
    print(f"torch on the transpose:     {count} of {rank} vectors agree")
    count = count_agreeing_vectors(factors.Vh, ss.svd(weight.T, k=rank).U.T)
    print(f"steadysvd on the transpose: {count} of {rank} vectors agree")
    digest = hashlib.sha256(b"".join(factor.numpy().tobytes() for factor in factors))
    print(f"factors: {digest.hexdigest()[:16]}")


if __name__ == "__main__":
    main()
