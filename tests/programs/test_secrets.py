import pytest

from lrexp.programs.secrets import OutputMask, masked


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("--hf_token abc --API-KEY=x,y --password -p4ss", "--hf_token *** --API-KEY=*** --password ***"),
        (
            "env HF_TOKEN=abc +wandb.api_key=k --clientSecret s",
            "env HF_TOKEN=*** +wandb.api_key=*** --clientSecret ***",
        ),
        ("--db=pg://me:pw@host/x", "--db=pg://me:***@host/x"),
        ("--tokenizer gpt2 --max_tokens 5 --monkey 3 --use_token --lr 1", None),
    ],
)
def test_values_that_are_named_like_secrets_are_masked(typed, shown):
    assert masked(typed.split()) == (shown or typed).split()


def test_also_within_a_script_or_json():
    words = ["-c", "python a.py --token 'a b' --lr 1", '{"api_key": "zz", "lr": 1}']
    assert masked(words) == ["-c", "python a.py --token *** --lr 1", '{"api_key": ***, "lr": 1}']


def test_a_secret_is_masked_in_the_output_wherever_a_read_ends():
    text = b"token=hf_abcdef, and hf_abc"
    for cut in range(1, len(text)):
        mask = OutputMask(["--token", "hf_abcdef"])
        assert mask(text[:cut]) + mask(text[cut:]) + mask(b"") == b"token=***, and hf_abc"
