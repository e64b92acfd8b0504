import re
import runpy
from pathlib import Path


def test_the_head_on_another_model_gains_mean_recall(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/own_model.py"))["main"]()
    (recall, mean_recall), (plain_recall, plain_mean_recall) = (
        map(float, re.findall(r"\d\.\d+", line)) for line in capsys.readouterr().out.splitlines()
    )
    assert mean_recall > plain_mean_recall + 0.1 and recall > plain_recall - 0.06
