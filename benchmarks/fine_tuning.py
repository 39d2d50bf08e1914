"""A fine-tune's time against the Hugging Face `Trainer`'s, a sweep's memory against one job's, and the
memory that `task=hf` takes for each byte of its file.

Times are CPU time with one thread, which other work on the machine changes least.
"""

import argparse
import gc
import io
import lzma
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import torch

import lrexp
from benchmarks.commands import ROOT, machine
from benchmarks.questions import MODEL, write_questions
from lrexp.config.build import build_optimizer
from lrexp.store.records import JobSpec
from lrexp.store.run_folder import CHECKPOINT, RunFolder
from lrexp.tasks.huggingface import fine_tune
from lrexp.tasks.text import DATA
from lrexp.training.config import RunConfig
from lrexp.training.order import DataPosition, RowOrder
from lrexp.training.prepared_task import PreparedTask
from lrexp.training.state import TrainState
from lrexp.training.trainer import Trainer

RANKS = {"LoRA": 8, "full": 0}
STEPS, BATCH_SIZE, LR = 25, 8, 1e-4


def lrexp_job(task: lrexp.Task, folder: Path) -> None:
    """Trains, validates, and saves one checkpoint."""
    config = RunConfig(lr=LR, steps=STEPS, batch_size=BATCH_SIZE, clip_norm=1.0, checkpoint_every=None)
    prepared = PreparedTask(task, torch.device("cpu"))
    optimizer = build_optimizer({"_target_": "torch.optim.AdamW"}, prepared, LR)
    state = TrainState(config, prepared, optimizer, lrexp.Linear(optimizer, STEPS, warmup=0))
    Trainer(state, RunFolder(folder), JobSpec([], [], {}, {}, "benchmark")).run()
    assert state.step == STEPS


def trainer_job(task: Any, folder: Path) -> None:
    """The same, on the same batches."""
    import transformers

    order = RowOrder(len(task.train), BATCH_SIZE, seed=0).next_rows(DataPosition(), STEPS)
    arguments = transformers.TrainingArguments(
        str(folder),
        learning_rate=LR,
        weight_decay=0.01,
        max_steps=STEPS,
        per_device_train_batch_size=BATCH_SIZE,
        per_device_eval_batch_size=BATCH_SIZE,
        train_sampling_strategy="sequential",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = transformers.Trainer(
        task.model, arguments, task.collate, [task.train[i] for i in order], task.val
    )
    with redirect_stdout(io.StringIO()):
        trainer.train()
        trainer.evaluate()
    assert (folder / f"checkpoint-{STEPS}/optimizer.pt").is_file()


def compare_times(data: Path, rounds: int) -> None:
    from transformers import Trainer as _  # noqa: F401, so that its imports are not timed

    torch.set_num_threads(1)
    for name, rank in RANKS.items():
        seconds: dict[object, list[float]] = {lrexp_job: [], trainer_job: []}
        for turn in range(rounds):
            for job in (lrexp_job, trainer_job)[:: -1 if turn % 2 else 1]:
                task = fine_tune(MODEL, str(data), lora=rank)
                gc.collect()
                with tempfile.TemporaryDirectory() as folder:
                    started = time.process_time()
                    job(task, Path(folder))
                    seconds[job].append(time.process_time() - started)
        ratios = [ours / theirs for ours, theirs in zip(*seconds.values(), strict=True)]
        print(
            f"{name}: {median(ratios):.2f} times the Trainer's {median(seconds[trainer_job]):.1f} s "
            f"(rounds: {min(ratios):.2f} to {max(ratios):.2f}; wanted: at most 1.05)",
            flush=True,
        )


def peak_memory(*words: str) -> tuple[int, int]:
    """A command's largest resident size, and the size of one of its checkpoints, in bytes."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as printed:
        command = [sys.executable, "-m", "lrexp.run", "-m", *words, f"hydra.sweep.dir={folder}"]
        process = subprocess.Popen(command, cwd=ROOT, stdout=printed, stderr=printed)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            printed.seek(0)
            raise SystemExit(printed.read())
        unit = 1 if sys.platform == "darwin" else 1024
        return usage.ru_maxrss * unit, Path(folder, "0", CHECKPOINT).stat().st_size


def compare_memory(data: Path) -> None:
    for name, rank in RANKS.items():
        words = ["task=hf", f"task.model={MODEL}", f"task.data={data}", f"task.lora={rank}", "steps=2"]
        words += ["device=cpu", "checkpoint_every=null"]
        one, checkpoint = peak_memory(*words)
        twelve, _ = peak_memory(*words, "lr=1e-5,3e-5,1e-4,3e-4", "seed=0,1,2")
        print(
            f"{name}: 12 jobs take {twelve / one:.2f} times one job's {one / 1e6:,.0f} MB (wanted: at most "
            f"1.3). A checkpoint has {checkpoint / 1e6:.1f} MB.",
            flush=True,
        )


# For a process of its own. Prints the bytes by which the largest resident size grows with the large file.
READING = """
import resource, sys
from lrexp.tasks.huggingface import fine_tune

def peak(path):
    fine_tune(sys.argv[1], path)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

before = peak(sys.argv[2])
print(peak(sys.argv[3]) - before)
"""


def save_small_model(folder: Path, text: str) -> None:
    """A GPT-2 whose own size hides nothing, with a tokenizer of GPT-2's kind that is trained on the text."""
    import tokenizers

    transformers = import_module("transformers")
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([text], vocab_size=2000, special_tokens=["<end>"], show_progress=False)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=trained._tokenizer, eos_token="<end>"
    ).save_pretrained(folder)
    config = transformers.GPT2Config(
        vocab_size=2000, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


def compare_file_memory(scratch: Path, megabytes: float) -> None:
    plays = lzma.decompress(DATA.read_bytes()).decode()
    # In a child, because a child's largest size is at least its parent's
    saving = multiprocessing.Process(target=save_small_model, args=(scratch / "model", plays[:200_000]))
    saving.start()
    saving.join()
    lines = [line.replace('"', "") for line in plays.splitlines() if line.strip()]
    table = "".join(f'"{line}",{"ab"[number % 2]}\n' for number, line in enumerate(lines))
    for suffix, header, body in ((".txt", "", plays), (".csv", "text,label\n", table)):
        paths = [scratch / f"{name}{suffix}" for name in ("small", "large")]
        for path, size in zip(paths, (50_000, int(megabytes * 1e6)), strict=True):
            repeated = (body * (size // len(body) + 1))[:size]
            path.write_text(header + repeated.rpartition("\n")[0], encoding="utf-8")
        command = [sys.executable, "-c", READING, *map(str, (scratch / "model", *paths))]
        grown = int(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)
        print(
            f"A {suffix} file of {megabytes:g} MB: {grown / paths[1].stat().st_size:.1f} bytes of "
            "memory for each of its bytes (wanted: under 20)",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["file", "memory", "time"])
    parser.add_argument("--megabytes", type=float, default=10, help="the size of the file")
    arguments = parser.parse_args()
    print(machine("cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        # First, because a child's largest size is at least its parent's
        if arguments.only in (None, "file"):
            compare_file_memory(Path(scratch), arguments.megabytes)
        if arguments.only in (None, "memory"):
            compare_memory(write_questions(Path(scratch, "few.csv"), limit=40))
        if arguments.only in (None, "time"):
            compare_times(write_questions(Path(scratch, "more.csv"), limit=240), arguments.rounds)


if __name__ == "__main__":
    main()
