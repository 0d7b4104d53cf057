"""Prints the modelled time of dropout, fp8 and wide heads beside the plain form, as a Markdown table."""

from dataclasses import dataclass, replace

from .emulated.command_line import report_on
from .emulated.emulator import TARGETS

NATIVE_FP8 = {"gfx942": "e4m3fnuz", "gfx950": "e4m3"}
KEYS = 4096


@dataclass(frozen=True)
class Form:
    name: str
    batch: int = 4
    heads: tuple[int, int] = 32, 8
    sizes: tuple[int, int] = 128, 128
    queries: int = KEYS
    is_fp8: bool = False
    dropout: float = 0
    is_latent: bool = False

    @property
    def trains(self) -> bool:
        return self.queries > 1 and not self.is_fp8

    def graph(self, target: str) -> dict[str, object]:
        def tensor(dtype: str, *shape: int) -> dict[str, object]:
            return {"dtype": dtype, "shape": [self.batch, *shape], "grad": self.trains}

        stored = NATIVE_FP8[target] if self.is_fp8 else "bf16"
        inputs = {
            "query": tensor("bf16", self.heads[0], self.queries, self.sizes[0]),
            "key": tensor(stored, self.heads[1], KEYS, self.sizes[0]),
            "value": tensor(stored, self.heads[1], KEYS, self.sizes[1]),
        }
        node: dict[str, object] = {"op": "attention", "out": "out", **{name: name for name in inputs}}
        if self.queries > 1:
            node["mask_mod"] = "q_idx >= kv_idx"
        if self.dropout:
            node |= {"dropout": self.dropout, "seed": 1}
        nodes = [node]
        if self.is_latent:
            view = {"op": "map", "out": "value", "dtype": stored, "shape": inputs.pop("value")["shape"]}
            nodes.insert(0, view | {"expr": "key[i0, i1, i2, i3]"})
        return {"version": 1, "inputs": inputs, "nodes": nodes, "outputs": ["out"]}


DECODING = Form("Decoding 64 dense sequences", batch=64, queries=1)
LATENT = replace(DECODING, heads=(128, 1), sizes=(576, 512), is_latent=True)
FORMS = [
    Form("Causal"),
    Form("Causal, dropout", dropout=0.1),
    Form("Causal, fp8", is_fp8=True),
    Form("Causal, head sizes 192 and 128", sizes=(192, 128)),
    Form("Causal, head size 512, batch 1", batch=1, sizes=(512, 512)),
    DECODING,
    replace(DECODING, name="Decoding, fp8", is_fp8=True),
    replace(LATENT, name="Decoding, 128 heads on one latent head of 576 and 512"),
]


def microseconds(form: Form, target: str) -> str:
    options = ["--backend", "emulator", "--target", target] + ["--grad"] * form.trains
    report = report_on(form.graph(target), "bench", *options)
    passes = ["forward"] + ["backward"] * form.trains
    return " / ".join(f"{report[each]['modelled_seconds'] * 1e6:.0f}" for each in passes)


def main() -> None:
    print("| Modelled µs, forward / backward |", " | ".join(TARGETS), "|")
    print("|---|" + "--:|" * len(TARGETS))
    for form in FORMS:
        print("|", form.name, "|", " | ".join(microseconds(form, each) for each in TARGETS), "|", flush=True)


if __name__ == "__main__":
    main()
