"""A patient > visit > code model with attention at each level, from string codes and datetimes.

The records are synthetic. A patient is at risk if "creatinine" was above 1 in the 180 days up to
the last visit. Some codes have no value, some visits no codes, and some patients no visits.
"""

import random
from datetime import datetime, timedelta
from typing import Any

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader

from foldedtensor import Batch, Field, attention, fold_collate

DIMS = ("patient", "visit", "code")
CODES = ["other", "albumin", "creatinine", "glucose", "potassium", "sodium", "urea"]
HEADS, WIDTH = 2, 32

# Every field is flat, so no step of the model pads.
collate = fold_collate(
    {
        "visits.time": Field(DIMS[:2], unit="D"),
        "visits.codes.name": Field(DIMS, vocab=CODES, unknown="other"),
        "visits.codes.value": Field(DIMS, dtype=torch.float32, missing=float("nan")),
        "at_risk": Field(DIMS[:1], dtype=torch.float32, optional=True),
    },
    data_dims=("code",),
    truncate={"visit": slice(-50, None)},
)


def draw_patient(rng: random.Random) -> dict[str, Any]:
    time, visits = datetime(2020, 1, 1, 9), []
    for _ in range(rng.randint(0, 12)):
        time += timedelta(days=rng.randint(1, 150))
        names = rng.sample([*CODES[1:], "ferritin", "lactate"], rng.randint(0, 6))
        codes = [{"name": name, "value": rng.choice([None, rng.uniform(-1, 3)])} for name in names]
        visits.append({"time": time, "codes": codes})
    recent = [x for visit in visits if (time - visit["time"]).days <= 180 for x in visit["codes"]]
    at_risk = any(code["name"] == "creatinine" and (code["value"] or 0) > 1 for code in recent)
    return {"visits": visits, "at_risk": at_risk}


class Level(nn.Module):
    """The items of each `dim` attend to each other, and are then pooled by learnt scores."""

    def __init__(self, dim: str, more_features: int):
        super().__init__()
        self.dim = dim
        self.mix = nn.Sequential(nn.Linear(WIDTH + more_features, WIDTH), nn.ReLU())
        self.project, self.score = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, 1)

    def forward(self, items: torch.Tensor, *features: torch.Tensor) -> torch.Tensor:
        items = self.mix(torch.cat([items, torch.stack(features, -1)], -1))
        query, key, value = self.project(items).unflatten(-1, (3, HEADS, -1)).unbind(-3)
        items = items + attention(query, key, value, self.dim).flatten(-2)
        return items.pool(self.dim, scores=self.score(items))


class RiskModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.risk = nn.Embedding(len(CODES), WIDTH), nn.Linear(WIDTH, 1)
        self.to_visits, self.to_patients = Level("visit", 2), Level("patient", 1)

    def forward(self, batch: Batch) -> torch.Tensor:
        days, values = batch["visits.time"], batch["visits.codes.value"]
        codes = self.embed(batch["visits.codes.name"])
        visits = self.to_visits(codes, values.nan_to_num(), values.isnan().float())
        years_ago = (days.pool("patient", "last").align_as(days) - days) / 365
        return self.risk(self.to_patients(visits, years_ago)).squeeze(-1)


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
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)

    evaluate(model, held_out, epochs=0)
    for epoch in range(1, 6):
        for batch in loader:
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(model(batch), batch["at_risk"]).backward()
            optimizer.step()
        evaluate(model, held_out, epoch)


if __name__ == "__main__":
    main()
