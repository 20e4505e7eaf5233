import pytest

from yolore.continual.consolidation import ConsolidationConfig, Verdict, select_model
from yolore.continual.summaries import CandidateScores


@pytest.mark.parametrize(
    ("map50", "false_positive_rate", "drop", "verdict"),
    [
        (0.53, 0.09, 0.01, Verdict.KEPT),
        (0.51, 0.00, -0.1, Verdict.INSUFFICIENT_GAIN),
        (0.90, 0.00, 0.011, Verdict.FORGETTING),
        (0.90, 0.11, -0.1, Verdict.FALSE_POSITIVES),
    ],
)
def test_select_model_requires_a_clear_gain_and_no_other_loss(map50, false_positive_rate, drop, verdict):
    branched = CandidateScores(map50=0.5, alarm_share=0.05, alarm_share_bound=0.1)
    consolidated = CandidateScores(map50=map50, alarm_share=false_positive_rate, alarm_share_bound=1)
    assert select_model(branched, consolidated, drop, 0.01, ConsolidationConfig()).verdict is verdict
