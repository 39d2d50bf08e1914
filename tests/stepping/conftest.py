import pytest

import lrexp

NATIVE = [lrexp.Constant, lrexp.Cosine, lrexp.Linear, lrexp.WSD, lrexp.OneCycle, lrexp.RangeTest]


@pytest.fixture(params=NATIVE, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param
