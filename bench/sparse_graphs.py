"""The graphs by which listed keys and fused queries are timed, in the timing model and on a GPU."""

from dataclasses import dataclass
from typing import Any

Graph = dict[str, Any]


def _graph(inputs: Graph, nodes: list[Graph], outputs: list[str]) -> Graph:
    return {"version": 1, "inputs": inputs, "nodes": nodes, "outputs": outputs}


def _attention(**more: object) -> Graph:
    return {"op": "attention", "query": "query", "key": "key", "value": "value", "out": "out", **more}


@dataclass(frozen=True)
class Listed:
    """Each query lists `entries` blocks, spread over all keys. With no entries, it reads them all."""

    name: str
    keys: int
    entries: int
    block: int = 1
    batch: int = 1
    queries: int = 512
    heads: tuple[int, int] = 64, 4
    sizes: tuple[int, int] = 128, 128

    def graph(self) -> Graph:
        def tensor(*shape: int) -> Graph:
            return {"dtype": "bf16", "shape": [self.batch, *shape], "grad": self.queries > 1}

        inputs = {
            "query": tensor(self.heads[0], self.queries, self.sizes[0]),
            "key": tensor(self.heads[1], self.keys, self.sizes[0]),
            "value": tensor(self.heads[1], self.keys, self.sizes[1]),
        }
        if not self.entries:
            return _graph(inputs, [_attention()], ["out"])
        inputs["lists"] = {
            "dtype": "i32",
            "shape": [self.batch, self.heads[1], self.queries, self.entries],
            "fill": f"(i3 * 7919 + i2 * 104729 + i1) % {self.keys // self.block}",
        }
        return _graph(inputs, [_attention(key_indices="lists", key_block=self.block)], ["out"])


@dataclass(frozen=True)
class Rotated:
    """Causal attention, 32 heads on 8 of size 128, whose query comes from RoPE."""

    name: str
    batch: int = 4
    queries: int = 2048
    keys: int = 2048
    has_norm: bool = False
    has_tables: bool = True

    def graph(self, is_fused: bool) -> Graph:
        """A query that is an output too must go through memory."""
        shape = [self.batch, 32, self.queries, 128]
        cache = {"dtype": "bf16", "shape": [self.batch, 8, self.keys, 128]}
        inputs = {"x": {"dtype": "bf16", "shape": shape}, "key": cache, "value": cache}
        lines = ["angle = i2 * 10000.0 ** (-(i3 % 64) / 64)", "c = cos(angle)", "s = sin(angle)"]
        if self.has_tables:
            inputs |= dict.fromkeys(("cosines", "sines"), {"dtype": "f32", "shape": [self.queries, 64]})
            lines = ["c = cosines[i2, i3 % 64]", "s = sines[i2, i3 % 64]"]
        maps = {}
        if self.has_norm:
            inputs["gain"] = {"dtype": "f32", "shape": [128]}
            maps["normed"] = [
                "mean = sum(x[i0, i1, i2, j] ** 2 for j in range(128)) / 128",
                "x[i0, i1, i2, i3] * rsqrt(mean + 1e-6) * gain[i3]",
            ]
        source = "normed" if self.has_norm else "x"
        maps["query"] = [
            *lines,
            f"other = {source}[i0, i1, i2, i3 ^ 64]",
            f"{source}[i0, i1, i2, i3] * c + (other if i3 >= 64 else -other) * s",
        ]
        nodes = [
            {"op": "map", "out": out, "dtype": "bf16", "shape": shape, "expr": maps[out]} for out in maps
        ]
        outputs = ["out"] if is_fused else ["out", "query"]
        return _graph(inputs, [*nodes, _attention(mask_mod="q_pos >= kv_idx")], outputs)


_LATENT: dict[str, Any] = {"heads": (128, 1), "sizes": (576, 512)}
_DECODING: dict[str, Any] = {"batch": 16, "queries": 1}
LISTED = [
    Listed("All of 32,768 keys", 32768, 0),
    Listed("16 blocks of 64, of 8,192", 8192, 16, 64),
    Listed("16 blocks of 64, of 32,768", 32768, 16, 64),
    Listed("32 blocks of 64, of 32,768", 32768, 32, 64),
    Listed("1,024 keys of 32,768", 32768, 1024),
    Listed("Latent, all of 32,768", 32768, 0, **_LATENT),
    Listed("Latent, 2,048 of 32,768", 32768, 2048, **_LATENT),
    Listed("Decoding, all of 16,384", 16384, 0, **_DECODING),
    Listed("Decoding, 16 blocks of 64", 16384, 16, 64, **_DECODING),
]
ROTATED = [
    Rotated("RoPE from tables"),
    Rotated("RoPE from sines", has_tables=False),
    Rotated("A norm and RoPE", has_norm=True),
    Rotated("RoPE, decoding 32 sequences", batch=32, queries=1),
]
