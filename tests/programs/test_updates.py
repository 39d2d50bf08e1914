"""The probe counts each applied update once, at the rate that it used, and changes nothing."""

import gc
import weakref

import pytest
import torch
from torch.optim import SGD, Adam, lr_scheduler

import lrexp
from lrexp.errors import InputError
from lrexp.probe import hooks
from tests.programs.loops import faults, model_and_sgd, rates, train, update


def test_a_scheduler_and_every_group():
    model = torch.nn.Linear(2, 1)
    optimizer = SGD([{"params": [model.weight]}, {"params": [model.bias], "lr": 0.025}], lr=0.1)
    with lrexp.watch() as run:
        train(model, optimizer, 6, lr_scheduler.StepLR(optimizer, 2, 0.5).step)
    assert rates(run.trace) == [0.1, 0.1, 0.05, 0.05, 0.025, 0.025]
    assert rates(run.trace, 1) == [0.025, 0.025, 0.0125, 0.0125, 0.00625, 0.00625]
    assert repr(run) == "<WatchedRun: 6 updates. No fault found.>"


def test_a_rate_that_is_set_by_hand_even_in_the_closure():
    _, optimizer = model_and_sgd()
    with lrexp.watch() as run:
        for rate in (0.3, 0.2, 0.1):
            optimizer.step(lambda rate=rate: optimizer.param_groups[0].update(lr=rate))
    assert rates(run.trace) == [0.3, 0.2, 0.1]


def test_the_weights_and_the_generator_end_the_same_and_torch_is_left_as_it_was():
    def weights():
        model, optimizer = model_and_sgd(kind=Adam)
        calls = []  # A schedule with state and with randomness, which the look ahead must not touch
        scheduler = lr_scheduler.LambdaLR(
            optimizer, lambda _: calls.append(1) or float(torch.rand(())) / len(calls)
        )
        train(model, optimizer, 40, scheduler.step)
        return model.weight.tolist(), float(torch.rand(())), len(calls)

    methods = (
        lr_scheduler.LRScheduler.step,
        torch.optim.Optimizer.__init__,
        torch.utils.data.DataLoader.__iter__,
    )
    with lrexp.watch(steps=40) as run:
        watched = weights()
    assert run.preview.length == 40
    assert watched == weights()
    assert methods == (
        lr_scheduler.LRScheduler.step,
        torch.optim.Optimizer.__init__,
        torch.utils.data.DataLoader.__iter__,
    )


class Wrapper(torch.optim.Optimizer):
    """As SAM and Lookahead are. With `own_groups`, its `lr` is not the one that is used."""

    def __init__(self, inner, own_groups):
        super().__init__(inner.param_groups[0]["params"], {"lr": 7.0})
        self.inner = inner
        if not own_groups:
            self.param_groups = inner.param_groups

    def step(self, closure=None):
        self.inner.step()


def test_a_subclass_that_calls_super_makes_one_update():
    class Parent(torch.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        def step(self):
            pass

    class Halved(Parent):
        def step(self):
            self.param_groups[0]["lr"] /= 2
            super().step()

    with lrexp.watch() as run:
        model, optimizer = model_and_sgd(0.8, Halved)
        train(model, optimizer, 2)
        model_and_sgd(kind=Parent)  # From now on, torch calls the hooks twice.
        train(model, optimizer, 2)
    assert [rates(each) for each in run.traces] == [[0.4, 0.2, 0.1, 0.05]]


@pytest.mark.parametrize("own_groups", [False, True])
def test_a_wrapper_makes_one_update(own_groups):
    with lrexp.watch() as run:
        model, inner = model_and_sgd()
        train(model, Wrapper(inner, own_groups), 3)
    assert [rates(each) for each in run.traces] == [[0.1] * 3]


def test_a_step_that_raises_is_no_update():
    model, optimizer = model_and_sgd()
    with lrexp.watch() as run:
        for _ in range(2):
            with pytest.raises(ZeroDivisionError):
                optimizer.step(lambda: 1 / 0)
            update(model, optimizer)
    assert rates(run.trace) == [0.1, 0.1]


@pytest.mark.skipif(torch.__version__ < "2.4", reason="needs a fused optimizer for the CPU")
@pytest.mark.parametrize("fused", [False, True])
def test_updates_that_a_grad_scaler_skips_do_not_count(fused):
    with lrexp.watch("cosine,total=200") as run:
        model, optimizer = model_and_sgd(1e-3, Adam, fused=fused)
        scheduler, scaler = lr_scheduler.CosineAnnealingLR(optimizer, 200), torch.amp.GradScaler("cpu")
        used = []
        for step in range(200):
            optimizer.zero_grad()
            before, rate = model.weight.tolist(), optimizer.param_groups[0]["lr"]
            scaler.scale(model(torch.ones(2)).sum() * (torch.inf if step in (1, 2, 9) else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            used += [rate] * (model.weight.tolist() != before or step > 190)
    assert len(used) == 197
    assert rates(run.trace) == used
    assert rates(run.preview) == used
    assert not faults(run)


def test_a_tensor_rate():
    with lrexp.watch(steps=30) as run:
        model, optimizer = model_and_sgd(torch.tensor(0.1), Adam, foreach=False)
        used = train(model, optimizer, 30, lr_scheduler.ExponentialLR(optimizer, 0.9).step)
    assert rates(run.trace) == rates(run.preview) == used


def test_rates_on_an_accelerator_are_fetched_together(monkeypatch):
    fetches, write = [], hooks.Probe.write_waiting
    monkeypatch.setattr(hooks, "_on_accelerator", lambda tensor: True)
    monkeypatch.setattr(hooks, "DEVICE_SECONDS", 1000)
    monkeypatch.setattr(hooks.Probe, "write_waiting", lambda probe: (fetches.append(1), write(probe)))
    with lrexp.watch() as run:
        model, optimizer = model_and_sgd(torch.tensor(0.1), Adam, foreach=False)
        used = train(model, optimizer, 100, lr_scheduler.ExponentialLR(optimizer, 0.99).step)
    assert rates(run.trace) == used
    assert len(fetches) < 15


@pytest.mark.gpu
def test_a_fused_optimizer_with_a_rate_on_the_gpu():
    model = torch.nn.Linear(2, 1).cuda()
    with lrexp.watch(steps=60) as run:
        optimizer = Adam(model.parameters(), lr=torch.tensor(0.1, device="cuda"), fused=True, capturable=True)
        scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 60)
        used = train(lambda x: model(x.cuda()), optimizer, 60, scheduler.step)
    assert rates(run.trace) == used
    assert rates(run.preview) == pytest.approx(used)


@pytest.mark.slow
def test_a_compiled_step_is_traced_and_compiles_no_more_often():
    def run_compiled():
        torch._dynamo.reset()
        graphs = []
        model, optimizer = model_and_sgd(torch.tensor(0.1), Adam, foreach=False)
        scheduler, used = lr_scheduler.ExponentialLR(optimizer, 0.9), []
        step = torch.compile(lambda: optimizer.step(), backend=lambda graph, _: graphs.append(graph) or graph)
        for _ in range(30):
            model(torch.ones(2)).sum().backward()
            used.append(float(optimizer.param_groups[0]["lr"]))
            step()
            scheduler.step()
        return used, model.weight.tolist(), len(graphs)

    plain = run_compiled()
    with lrexp.watch(steps=30) as run:
        assert run_compiled() == plain
    assert plain[2] == 1
    assert rates(run.trace) == rates(run.preview) == plain[0]


class Descent(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight -= self.param_groups[0]["lr"]


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.6", reason="cannot tell when it compiles one graph")
def test_a_step_that_must_be_one_graph_still_runs(capsys):
    weight = torch.zeros((), requires_grad=True)
    with lrexp.watch() as run:
        optimizer = Descent([weight], {"lr": 0.5})
        optimizer.step()
        torch.compile(lambda: optimizer.step(), backend="eager", fullgraph=True)()
    assert (weight.item(), rates(run.trace)) == (-1, [0.5])
    assert "fullgraph=True" in capsys.readouterr().err


def test_an_optimizer_without_a_rate_gets_a_note_and_no_alarm():
    with lrexp.watch() as run:
        optimizer = SGD([torch.zeros(1, requires_grad=True)], lr=1)
        optimizer.param_groups[0].update(lr=None, relative_step=True)  # as Hugging Face's Adafactor has them
        for _ in range(60):
            optimizer.step()
    assert [each.rule for each in run.findings] == ["own-rate"]


def test_two_optimizers_have_a_trace_each_and_the_larger_is_first():
    with lrexp.watch(steps=60) as run:
        small, critic = model_and_sgd(0.2)
        large = torch.nn.Linear(2, 5)
        generator = SGD(large.parameters(), lr=0.01)
        schedulers = [
            lr_scheduler.CosineAnnealingLR(critic, 25),
            lr_scheduler.CosineAnnealingLR(generator, 60),
        ]
        used = [], []
        for _ in range(60):
            update(small, critic, used[1])
            update(large, generator, used[0])
            for scheduler in schedulers:
                scheduler.step()
    assert tuple(map(rates, run.traces)) == used
    assert rates(run.preview) == used[0]
    assert [each.message[:18] for each in run.findings if each.rule == "rebound"] == ["trace-1.csv (SGD):"]


def test_two_optimizers_that_share_weights_stay_apart():
    with lrexp.watch() as run:
        model, first = model_and_sgd(0.1)
        second = SGD(model.parameters(), lr=0.01)
        for _ in range(3):
            update(model, first)
            update(model, second)
    assert list(map(rates, run.traces)) == [[0.1] * 3, [0.01] * 3]


def test_a_rebuilt_optimizer_and_an_added_group_go_on_in_the_trace():
    model = torch.nn.Linear(2, 1)
    with lrexp.watch() as run:
        for rate in (0.4, 0.2):
            optimizer = SGD([model.weight], lr=rate)
            train(model, optimizer, 2)
        optimizer.add_param_group({"params": [model.bias], "lr": 0.1})
        train(model, optimizer, 2)
    assert [each.rates.tolist() for each in run.traces] == [[[0.4, 0.4, *[0.2] * 4], [0, 0, 0, 0, 0.1, 0.1]]]


def test_new_models_get_new_traces_and_the_old_ones_are_freed():
    with lrexp.watch() as run:
        for rate in (0.3, 0.2, 0.1):  # Python gives out the same ids again.
            model, optimizer = model_and_sgd(rate)
            train(model, optimizer, 25, lr_scheduler.ConstantLR(optimizer, 1.0).step)
            gone = weakref.ref(optimizer), weakref.ref(model.weight)
            del model, optimizer
            gc.collect()
            assert [each() for each in gone] == [None, None]
    assert list(map(rates, run.traces)) == [[0.3] * 25, [0.2] * 25, [0.1] * 25]


def test_a_schedule_free_optimizer_gets_a_note():
    schedulefree = pytest.importorskip("schedulefree")
    with lrexp.watch() as run:
        model, optimizer = model_and_sgd(kind=schedulefree.AdamWScheduleFree)
        optimizer.train()
        train(model, optimizer, 10)
    assert "schedule-free" in next(each.message for each in run.findings if each.rule == "own-rate")


def test_an_error_in_the_probe_never_reaches_the_program(monkeypatch, capsys):
    with lrexp.watch() as run:
        model, optimizer = model_and_sgd()
        train(model, optimizer, 3)
        monkeypatch.setattr(hooks.Writer, "rates", lambda *_: 1 / 0)
        assert len(train(model, optimizer, 3)) == 3
    assert rates(run.trace) == [0.1] * 3
    assert "The trace ends here, and the program goes on. ZeroDivisionError" in capsys.readouterr().err


def test_bad_uses_of_the_block():
    with pytest.raises(InputError, match="saw no update"), lrexp.watch():
        pass
    with pytest.raises(InputError, match="running already"), lrexp.watch(), lrexp.watch():
        pass
    with pytest.raises(InputError, match="Did you mean jump"), lrexp.watch(ignore="jumps"):
        pass
    with pytest.raises(KeyError), lrexp.watch() as run:
        train(*model_and_sgd(), 2)
        raise KeyError
    assert rates(run.trace) == [0.1, 0.1]
