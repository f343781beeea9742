"""A patient > visit > code model with attention at each level, and missing values.

The records are synthetic. A patient is at risk if code 7 was ever measured above 1. Some codes
have no value, some visits have no codes, and some patients have no visits.
"""

import random
from typing import Any

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader

from foldedtensor import Batch, Field, fold_collate

DIMS = ("patient", "visit", "code")
CODES, WIDTH = 20, 32

# Every field is flat: no step of the model ever pads.
collate = fold_collate(
    {
        "visits.codes.id": Field(DIMS, ("code",), missing=0),
        "visits.codes.value": Field(DIMS, ("code",), torch.float32, missing=float("nan")),
        "at_risk": Field(("patient",), dtype=torch.float32),
    },
    truncate={"visit": slice(-50, None)},
)


def draw_patient(rng: random.Random) -> dict[str, Any]:
    def draw_code() -> dict[str, Any]:
        return {"id": rng.randrange(1, CODES), "value": rng.choice([None, rng.uniform(-1, 3)])}

    visits = [
        {"codes": [draw_code() for _ in range(rng.randint(0, 12))]} if rng.random() < 0.9 else {}
        for _ in range(rng.randint(0, 15))
    ]
    codes = [code for visit in visits for code in visit.get("codes", [])]
    at_risk = any(code["id"] == 7 and (code["value"] or 0) > 1 for code in codes)
    return {"visits": visits, "at_risk": at_risk}


class RiskModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(CODES, WIDTH)
        self.mix = nn.Sequential(nn.Linear(WIDTH + 2, WIDTH), nn.ReLU())
        self.code_score, self.visit_score, self.risk = (nn.Linear(WIDTH, 1) for _ in range(3))

    def forward(self, batch: Batch) -> torch.Tensor:
        values = batch["visits.codes.value"]
        measured = torch.stack([values.nan_to_num(), values.isnan().float()], -1)
        codes = self.mix(torch.cat([self.embed(batch["visits.codes.id"]), measured], -1))
        visits = (self.code_score(codes).softmax("code") * codes).sum("code")
        patients = visits.pool("patient", scores=self.visit_score(visits))  # The same, in one call.
        return self.risk(patients).squeeze(-1)


@torch.no_grad()
def evaluate(model: RiskModel, batch: Batch, epochs: int) -> None:
    logits, labels = model(batch), batch["at_risk"]
    loss = binary_cross_entropy_with_logits(logits, labels)
    accuracy = ((logits > 0) == labels).float().mean()
    print(f"Held out, after {epochs} epochs: loss {loss:.3f}, accuracy {accuracy:.1%}")


def main() -> None:
    torch.manual_seed(0)
    rng = random.Random(0)
    patients = [draw_patient(rng) for _ in range(4500)]
    held_out = collate(patients[:500])
    loader = DataLoader(patients[500:], batch_size=64, shuffle=True, collate_fn=collate)
    model = RiskModel()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    evaluate(model, held_out, epochs=0)
    for epoch in range(1, 6):
        for batch in loader:
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(model(batch), batch["at_risk"]).backward()
            optimizer.step()
        evaluate(model, held_out, epoch)


if __name__ == "__main__":
    main()
