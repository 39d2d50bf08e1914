"""`task=hf`, on tiny models from a folder."""

import json
import lzma
import shutil

import numpy as np
import pytest
import torch
from pytest import approx

from lrexp.analysis.range_test import suggest_rate
from lrexp.tasks import huggingface, token_rows
from lrexp.tasks.huggingface import fine_tune
from lrexp.tasks.text import DATA
from tests.launch.same_folders import both, shared_steps

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots", "offline")]


@pytest.fixture
def reviews(tmp_path):
    """200 texts of unequal length. The first word gives the label."""
    random, rows = np.random.RandomState(0), []
    for word in random.choice(["good", "bad"], 200):
        rest = random.choice(["film", "the", "was", "very", "long", "plot"], random.randint(1, 7))
        rows.append((" ".join([word, *rest]), "yes" if word == "good" else "no"))
    (tmp_path / "reviews.csv").write_text("\n".join(map(",".join, [("text", "label"), *rows])))
    (tmp_path / "texts.jsonl").write_text("\n".join(json.dumps({"text": text}) for text, _ in rows))
    return tmp_path / "reviews.csv"


@pytest.fixture
def hf(run, tiny, reviews):
    def call(*words, model="bert", data="reviews.csv", status=0):
        task = "task=hf", f"task.model={tiny.get(model, model)}", f"task.data={data}", "baselines=[]"
        return run(*words, *task, status=status) if "-m" in words else run(*task, *words, status=status)

    return call


@pytest.mark.parametrize(("model", "lora"), [("bert", "null"), ("bert", 4), ("gpt", "null"), ("gpt", 4)])
def test_it_learns_labels_that_are_words(hf, model, lora):
    job = hf(f"task.lora={lora}", "lr=2e-2", model=model)
    assert job.json()["val_accuracy"] == 1
    assert "a classifier of no, yes on 180 rows, and validating on 20" in job.err


def test_a_language_models_val_loss_is_the_mean_over_its_tokens(hf, tiny, tmp_path):
    import transformers

    (tmp_path / "val.csv").write_text("text\ngood\nthe film was very long\nbad plot\n")
    job = hf("task.val_data=val.csv", "lr=1e-12", "steps=1", "batch_size=2", model="gpt", data="texts.jsonl")
    # The same three texts, each with the end token
    rows = [torch.tensor(row) for row in ([2, 1], [5, 4, 6, 7, 8, 1], [3, 9, 1])]
    model = transformers.GPT2LMHeadModel.from_pretrained(tiny["gpt"])
    logits = torch.cat([model(row[None]).logits[0, :-1] for row in rows])
    expected = torch.nn.functional.cross_entropy(logits, torch.cat([row[1:] for row in rows]))
    assert job.json()["val_loss"] == approx(expected.item(), abs=1e-5)


def test_a_text_file_is_cut_into_sequences(tiny, tmp_path):
    (tmp_path / "book.txt").write_text("the film\nwas very long\n" * 2)
    path = str(tmp_path / "book.txt")
    task = fine_tune(str(tiny["gpt"]), path, path, max_length=4)
    assert [row["input_ids"] for row in task.train] == [[5, 4, 6, 7], [8, 5, 4, 6], [7, 8]]


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece", "wordpiece"])
def test_tokenizing_in_parts_gives_the_tokens_of_the_whole_text(kind, monkeypatch):
    import tokenizers
    import transformers

    plays = lzma.decompress(DATA.read_bytes()).decode()[:12_000]
    text = plays + "  \n\n\t" + "日本語の文章です" * 150 + plays[:900]
    trained = {
        "bytes": tokenizers.ByteLevelBPETokenizer,
        "sentencepiece": tokenizers.SentencePieceBPETokenizer,
        "wordpiece": tokenizers.BertWordPieceTokenizer,
    }[kind]()
    trained.train_from_iterator([text], vocab_size=600, show_progress=False)
    trained.post_processor = tokenizers.processors.TemplateProcessing("A $0 B", None, [("A", 1), ("B", 2)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer)
    monkeypatch.setattr(token_rows, "PART", 333)
    whole = tokenizer(text)["input_ids"]
    rows = token_rows.continuous_rows(text, tokenizer, 10**6)
    assert rows[0]["input_ids"] == whole
    rows = token_rows.classifier_rows([text, "to be"], [0, 1], tokenizer, 20)
    expected = [{**tokenizer(each, truncation=True, max_length=20)} for each in (text, "to be")]
    assert list(rows) == [{**row, "labels": label} for label, row in enumerate(expected)]


def test_lora_trains_a_head_that_peft_does_not_know(tiny, reviews, tmp_path):
    import transformers

    shutil.copytree(tiny["bert"], tmp_path / "bart")
    sizes = {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("attention_heads", "ffn_dim")}
    config = transformers.BartConfig(vocab_size=10, d_model=8, encoder_layers=1, decoder_layers=1, **sizes)
    transformers.BartModel(config).save_pretrained(tmp_path / "bart")
    model = fine_tune(str(tmp_path / "bart"), str(reviews), lora=2).model
    trained = [name for name, each in model.named_parameters() if each.requires_grad and "lora_" not in name]
    assert [name.split("classification_head.")[1] for name in trained] == [
        f"{layer}.{part}" for layer in ("dense", "out_proj") for part in ("weight", "bias")
    ]


def test_the_seed_changes_the_head_and_not_the_split(tiny, reviews):
    tasks = []
    for seed in (0, 1):
        np.random.seed(seed)
        torch.manual_seed(seed)
        tasks.append(fine_tune(str(tiny["bert"]), str(reviews)))
    assert list(tasks[0].val) == list(tasks[1].val)
    assert not torch.equal(*(task.model.classifier.weight for task in tasks))


def test_a_classifier_keeps_its_head_only_for_as_many_classes(tiny, reviews, tmp_path):
    import transformers

    for name, classes in (("same", ["yes", "no"]), ("other", ["a", "b", "c"])):
        shutil.copytree(tiny["bert"], tmp_path / name)
        transformers.AutoModelForSequenceClassification.from_pretrained(
            tiny["bert"], id2label=dict(enumerate(classes))
        ).save_pretrained(tmp_path / name)
    same, other = (fine_tune(str(tmp_path / name), str(reviews)) for name in ("same", "other"))
    assert {(row["input_ids"][0], row["labels"]) for row in same.train} == {(2, 0), (3, 1)}  # good is yes
    assert len(same.compute_loss.notes) == 1
    assert other.compute_loss.notes[1].endswith("start at random: classifier.")


def test_lora_has_its_own_default_peak_and_sweeps_are_joined_by_it(hf):
    sweep = hf("-m", "task.lora=null,4", "steps=4", "schedule=constant", "schedule.warmup=0")
    assert [sweep.job(number).column("lr")[0] for number in (0, 1)] == [5e-5, 5e-4]
    assert [sweep.job(number).json("origin.json")["config"]["lr"] for number in (0, 1)] == [5e-5, 5e-4]
    assert "different-tasks" not in str(sweep.json("verdict.json")["warnings"])


def test_a_range_test_takes_the_rule_for_pretrained_models(hf):
    test = hf("schedule=rangetest", "steps=200")
    rates, losses = (np.array(test.column(name)) for name in ("lr", "loss"))
    assert test.json()["suggested_lr"] == suggest_rate(rates, losses, True, pretrained=True).rate
    assert test.json()["suggested_lr"] < suggest_rate(rates, losses, True).rate / 2
    assert " schedule=cosine lr=" in test.out


def test_other_data_or_another_model_is_another_task(hf, tiny, reviews):
    shutil.copy(reviews, reviews.with_name("other.csv"))
    for keys in ({"data": "reviews.csv,other.csv"}, {"model": f"{tiny['bert']},{tiny['gpt']}"}):
        assert "different-tasks" in str(hf("-m", "steps=1", **keys).json("verdict.json")["warnings"])


def test_a_lora_run_saves_no_base_and_resumes_exactly(hf, run):
    whole, half = (hf("task.lora=2", "steps=6", *more) for more in ([], ["stop_after=3"]))
    saved = torch.load(half.path / "checkpoint.pt", weights_only=True)["model"]
    assert sum("lora_A" in name for name in saved) == 4  # of the attention's q, k, v and out
    assert all("lora_" in name or "modules_to_save" in name for name in saved)
    assert run(f"resume={half.path}").column("loss") == whole.column("loss")


@pytest.mark.parametrize(
    ("words", "keys", "message"),
    [
        ("task.model=null", {}, "task=hf needs a model and a file"),
        ("", {"model": "no/such-model"}, "task.model=no/such-model is no folder, and cannot be loaded from"),
        ("", {"model": "."}, "task.model=. cannot be loaded"),
        ("", {"model": "untokenized"}, "task.model=untokenized cannot be loaded"),
        ("", {"data": "none.csv"}, "task.data=none.csv cannot be read: No such file"),
        ("", {"data": "texts.jsonl"}, "is a distilbert, and data without labels train a causal"),
        ("task.label_column=stars", {}, "has no column stars. Its header has 'text', 'label'"),
        ("task.val_data=texts.jsonl", {}, "do not both have labels"),
        ("task.val_data=long.csv", {}, "task.val_data=long.csv has the label maybe, which no training row"),
        ("", {"data": "long.csv"}, "task.max_length=128 is more than the model takes. Give at most 16"),
        ("task.lora=-1", {}, "task.lora=-1"),
        ("task.lora=2 task.lora_targets=[q_proj]", {}, "a list from: q_lin, k_lin"),
    ],
)
def test_bad_input_gets_its_cause(hf, tiny, tmp_path, words, keys, message):
    (tmp_path / "long.csv").write_text(f"text,label\n{'good ' * 20},yes\nbad,maybe\n")
    shutil.copytree(tiny["bert"], tmp_path / "untokenized", ignore=shutil.ignore_patterns("*token*"))
    failed = hf(*words.split(), **keys, status=2)
    assert message in failed.err
    assert "Traceback" not in failed.err


def test_a_missing_extra_is_named(hf, monkeypatch):
    monkeypatch.setattr(huggingface, "find_spec", lambda name: None if name == "peft" else name)
    assert "needs peft. Run: pip install 'lrexp[hf]'" in hf("task.lora=2", status=2).err


def test_a_model_that_does_not_fit_into_memory(hf, tiny, tmp_path):
    shutil.copytree(tiny["bert"], tmp_path / "huge")
    config = json.loads((tmp_path / "huge/config.json").read_text())
    # 64 TiB of embeddings, which the allocator refuses at once
    (tmp_path / "huge/config.json").write_text(json.dumps({**config, "vocab_size": 2**40}))
    assert "Out of memory" in hf(model="huge", status=1).err


@pytest.mark.parametrize(
    ("model", "data", "lora"), [("bert", "reviews.csv", "null"), ("gpt", "texts.jsonl", 4)]
)
def test_its_jobs_share_steps(hf, model, data, lora):
    def sweep(*words):
        return hf(*words, f"task.lora={lora}", model=model, data=data)

    words = ("schedule=wsd", "schedule.warmup=2", "steps=10,20", "eval_every=30%")
    assert shared_steps(both(sweep, *words)) == [0, 9]
