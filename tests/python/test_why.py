"""`%gpu why`, `%gpu free`, `%gpu reset`, and the note after an out-of-memory error."""

import pytest

MIB = 2**20
ACCOUNTS = (
    "[(it.gpu.index, [n // 2**20 for n in (it.driver_bytes, it.context_bytes, it.in_use_bytes, it.cache_bytes)])"
    " for it in gpu_janitor.why().accounts]"
)
ITEMS = "{it.bytes // 2**20: it.kept_by for it in gpu_janitor.why().accounts[0].items}"
NESTED = """
import collections, torch, cupy
class Net(torch.nn.Module): pass
class Slotted:
    __slots__ = ("weights", "unset")
class Touchy:
    def touched(self, *_): calls.append(1)
    size = __class__ = __dict__ = property(touched)
    __getattr__ = __repr__ = __iter__ = __len__ = __eq__ = __bool__ = touched
class Optimizer:
    def __init__(self, weight): self.state = {weight: {"average": torch.empty(1300)}}
def closure(kept): return lambda: kept

calls, touchy, slotted = [], Touchy(), Slotted()
runs = [{"model": Net(head=Net(weight=torch.empty(1000, grad=torch.empty(1000))))}]
optimizer = Optimizer(runs[0]["model"]._modules["head"]._parameters["weight"])
touchy.inner = torch.empty(1100)
slotted.weights = collections.deque([cupy.empty(1200)])
whole = torch.empty(1400); view = whole[:10]
later = closure(torch.empty(1500))
losses = [torch.empty(10) for _ in range(160)]; losses.append(losses)
torch.kept = torch.empty(1700)
torch.empty(300); cupy.empty(200); pass
"""
FAILS = "def train():\n    batch = torch.empty(2000)\n    {}\ntrain()"


def test_it_adds_up_and_names_what_keeps_each_tensor(machine):
    kernel = machine.kernel(NESTED)
    assert kernel.value(ACCOUNTS) == [(0, [12900, 600, 11800, 500])]
    assert machine.charged_mib(kernel.pid) == {0: 12900}
    assert kernel.value(ITEMS) == {
        2000: ("runs[0]['model']", "optimizer.state"),
        1100: ("touchy",),
        1200: ("slotted.weights[0]",),
        1300: ("optimizer.state[…]['average']",),
        1400: ("whole", "view"),
        1500: ("later",),
        1600: ("losses[0]",),
        1700: (),
    }
    cell = kernel.run("%gpu why")
    for words in ("model Net", "160 tensors", "PyTorch cache 300 MiB", "CuPy cache 200 MiB", "up to 500 MiB"):
        assert words in cell.text and words in cell.html
    assert "6 smaller items" in kernel.run("%gpu why 2").text
    assert kernel.value("calls") == []

    # With no collection, so a cycle of ours would show too.
    kernel.run("import gc; gc.disable(); answer = gpu_janitor.why(); del runs, optimizer, whole, view")
    assert kernel.value("torch.cuda.memory_allocated(0)") == (10600 - 4700) * MIB


def test_free_drops_hidden_references_and_nothing_else(machine):
    kernel = machine.kernel("import torch, cupy; kept = torch.empty(1000)")
    kernel.run("'an hour of work'")
    kernel.run("kept")
    kernel.run("[cupy.empty(3000)]")
    kernel.run(FAILS.format("1 / 0"), may_fail=True)
    assert kernel.value(ITEMS) == {
        3000: ("Out[5][0]", "_[0]"),
        2000: ("the last exception: batch in train()",),
        1000: ("kept", "Out[4]", "__"),
    }
    text = kernel.run("%gpu free").text
    assert "`Out[5]`" in text and "`the last exception`" in text and "got back 4.9 GiB" in text
    assert machine.charged_mib(kernel.pid) == {0: 1600}
    assert kernel.value("list(Out.values()), _3, kept.numel()") == (
        ["an hour of work"],
        "an hour of work",
        1000 * MIB,
    )

    # Straight after the cell, IPython also has its result or its error.
    for code in ("torch.empty(500)", FAILS.format("1 / 0")):
        kernel.run(code, may_fail=True)
        assert "got back nothing" not in kernel.run("%gpu free").text
        assert machine.charged_mib(kernel.pid) == {0: 1600}
    kernel.run("6 * 7")
    assert kernel.value("_") == 42

    kernel.run("torch.empty(700)")
    kernel.run("_ = torch.empty(100)\n%gpu free --all")
    assert machine.charged_mib(kernel.pid) == {0: 1700} and kernel.value("Out") == {}


def test_it_follows_cudas_numbering_and_leaves_other_gpus_alone(machine):
    machine.environment["CUDA_VISIBLE_DEVICES"] = "1,0"
    printed = machine.script(
        "import torch, cupy; x = torch.empty(1000, device=1); torch.empty(24, device=1); cupy.empty(100, device=1)\n"
        f"print(gpu_janitor.why(), gpu_janitor.free().freed_bytes // 2**20, {ACCOUNTS})"
    )
    assert "GPU 0 (Simulated GPU, your cuda:1)" in printed
    assert printed.endswith(" 124 [(0, [1600, 600, 1000, 0])]\n")


def test_it_says_what_jax_and_tensorflow_have_set_aside(machine):
    printed = machine.script(
        "import jax, tensorflow; jax.start(61440, 1024); tensorflow.start(1, 71080, 2048); print(gpu_janitor.why())"
    )
    assert "set aside by JAX 59.0 GiB" in printed and "XLA_PYTHON_CLIENT_PREALLOCATE" in printed
    assert (
        "context, and set aside by TensorFlow 68.0 GiB" in printed and "TF_FORCE_GPU_ALLOW_GROWTH" in printed
    )
    assert "%gpu free" not in printed


def test_jaxs_own_limit_is_not_blamed_on_others(machine):
    machine.environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    error = "RuntimeError('RESOURCE_EXHAUSTED: Out of memory while trying to allocate 60.00GiB')"
    printed = machine.script(
        f"import jax; jax.start(4096, 2048); print(gpu_janitor.advise({error}), gpu_janitor.why())"
    )
    assert "2.0 GiB more would have to be free" in printed and "JAX allows itself 60.0 GiB" in printed
    assert "JAX keeps what it has once needed" in printed and "PREALLOCATE" not in printed


def test_a_framework_that_fails_is_named_and_the_rest_is_shown(machine):
    printed = machine.script(
        "import torch, cupy; x, y = torch.empty(1024), cupy.empty(1024); del cupy.cuda; print(gpu_janitor.why())"
    )
    assert "CuPy gave no figures" in printed and "PyTorch tensors 1.0 GiB" in printed


def test_an_out_of_memory_error_gets_a_note(machine):
    machine.orphan(30 * 1024)
    kernel = machine.kernel("import torch; data = torch.empty(10 * 1024)")
    cell = kernel.run(FAILS.format("torch.empty(48 * 1024)"), may_fail=True)
    assert cell.error.startswith("OutOfMemoryError") and "orphaned 30.0 GiB" in cell.text
    assert "was 48.0 GiB, and 11.4 GiB more would have to be free" in cell.text
    remedies = [" ".join(line.split()[:6]) for line in cell.text.splitlines()]
    assert "2.0 GiB no %gpu free, which" in remedies and "30.0 GiB yes janitorctl --local reclaim" in remedies
    assert "10.0 GiB no deleting data" in remedies and "GPU 1 has 79.2 GiB free" in cell.text
    assert kernel.value("type(sys.last_value).__name__") == "OutOfMemoryError"
    assert "got back 2.0 GiB" in kernel.run("%gpu free").text
    assert kernel.run("raise MemoryError('out of memory')", may_fail=True).outputs == []


@pytest.mark.parametrize(
    ("message", "wanted"),
    [
        ("Out of memory allocating 2,147,483,648 bytes (allocated so far: 0 bytes).", 2**31),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 128.00GiB.", 2**37),
        (
            "OOM when allocating tensor with shape[9,9] and type float on /task:0/device:GPU:0 by allocator",
            None,
        ),
    ],
)
def test_other_frameworks_errors_are_known_even_when_wrapped(machine, message, wanted):
    code = f"error = ValueError(); error.__cause__ = RuntimeError({message!r})"
    assert machine.script(f"{code}; print(gpu_janitor.advise(error).wanted_bytes)") == f"{wanted}\n"


def test_reset_first_says_what_will_be_lost(machine):
    kernel = machine.kernel("import torch; weights, notes = torch.empty(1448), 'in RAM'")
    text = kernel.run("%gpu reset").text
    assert "`weights`" in text and "notes" not in text and "Nothing was done" in text
    assert machine.charged_mib(kernel.pid) == {0: 2048}

    text = kernel.run("%gpu reset --yes").text
    assert text.index("`weights`") < text.index("the driver got back 2.0 GiB")
    kernel.run("%gpu why\n%gpu free")
    assert machine.charged_mib(kernel.pid) == {} and kernel.value("notes") == "in RAM"
