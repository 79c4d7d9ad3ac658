"""Times a whole network as each contender runs it, in each layout."""

import copy
import sys
from collections.abc import Callable, Sequence
from typing import Any

import gradkern.torch as gkt
import torch
from python_networks import Network
from python_rows import Job, Step, in_layout, memory_format
from torch import Tensor, nn

#: How each contender makes a model ready. OpenVINO has a step of its own.
PREPARATIONS: dict[str, Callable[[nn.Module], Any]] = {
    "eager": lambda model: model,
    "converted": gkt.convert,
    "compiled": lambda model: torch.compile(model, dynamic=False),
    "backend": lambda model: torch.compile(model, dynamic=False, backend="gradkern"),
}
CONTENDERS = (*PREPARATIONS, "openvino")
#: Ours, and its peer.
RIVALS = (
    ("converted", "eager"),
    *(("backend", peer) for peer in ("eager", "compiled", "openvino")),
)
#: Of the relative L2 error of the output, and of all the gradients together. Rounding moves a few
#: cells across a ReLU's kink, and each changes the gradients of every layer before it.
TOLERANCES = {"output": 1e-3, "gradients": 3e-2}


def step_of(model: Any, x: Tensor, training: bool, autocast: bool) -> Step:
    """It returns the output, and in training the parameters' gradients."""
    parameters = list(model.parameters())

    def step() -> list[Any]:
        with torch.set_grad_enabled(training):
            with torch.autocast(x.device.type, torch.bfloat16, autocast, cache_enabled=False):
                y = model(x)
            if not training:
                return [y]
            loss = y.float().square().mean()
            return [y.detach(), *torch.autograd.grad(loss, parameters, materialize_grads=True)]

    return step


def openvino_step(model: nn.Module, x: Tensor) -> Step:
    import openvino

    threads = torch.get_num_threads()
    # It would otherwise compute in bf16 wherever the processor can.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    graph = openvino.convert_model(model, example_input=x, input=list(x.shape))
    request = openvino.Core().compile_model(graph, "CPU", settings).create_infer_request()
    shared = {"share_inputs": True, "share_outputs": True}
    return lambda: [torch.from_numpy(request.infer([x.numpy()], **shared)[0])]


def captured(step: Step) -> Step:
    """The step as a CUDA graph, which takes Python's time out of it."""
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(3):
            step()
        torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay(_owner_of_the_tensors: Step = step) -> Any:
        graph.replay()
        return result

    return replay


def peak_bytes(step: Step) -> int:
    """On a GPU, beyond the parameters and the input."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return int(torch.cuda.max_memory_allocated() - before)


def errors(found: Sequence[Tensor], right: Sequence[Tensor]) -> dict[str, float]:
    misses = torch.stack([(a.float() - b).norm() for a, b in zip(found, right, strict=True)])
    sizes = torch.stack([b.norm() for b in right])
    result = {"output": float(misses[0] / sizes[0])}
    if len(right) > 1:
        result["gradients"] = float(misses[1:].norm() / sizes[1:].norm())
    return result


class Trial:
    """A network's weights and input, and what eager PyTorch makes of them in f32."""

    def __init__(self, network: Network, device: str) -> None:
        torch.manual_seed(1)
        self.network = network
        self.model = network.build().train(network.training).to(device)
        self.x = torch.randn(network.shape, device=device)
        with torch.backends.cudnn.flags(enabled=True, benchmark=False):
            self.right = step_of(copy.deepcopy(self.model), self.x, network.training, False)()
        self.tolerances = TOLERANCES
        if self.x.is_cuda:  # where bf16 may cost twice what it costs PyTorch
            own = errors(self.step("eager", "first")(), self.right)
            self.tolerances = {part: TOLERANCES[part] + 2 * own[part] for part in own}

    def step(self, contender: str, layout: str) -> Step:
        model = copy.deepcopy(self.model)
        if contender == "openvino":
            return openvino_step(model, self.x)
        model = PREPARATIONS[contender](model.to(memory_format=memory_format(self.x.dim(), layout)))
        return step_of(model, in_layout(self.x, layout), self.network.training, self.x.is_cuda)

    def passes(self, name: str, step: Step) -> bool:
        """A wrong result of compiled PyTorch leaves that step out. Any other ends the run."""
        for part, error in errors(step(), self.right).items():
            if error <= self.tolerances[part]:
                continue
            fault = f"{self.network.name}, {name}: error of {error:.1e} in the {part}"
            if not name.startswith("compiled"):
                raise SystemExit(fault)
            print("SKIPPED", fault, file=sys.stderr)
            return False
        return True

    def job(self, contenders: Sequence[str], layouts: Sequence[str]) -> Job:
        """Checked steps, named as "eager first" is. OpenVINO chooses its own layout."""
        torch.compiler.reset()  # since networks share code, which would pass its limit of variants
        job: Job = {}
        for contender in contenders:
            if contender != "openvino":
                job |= {f"{contender} {each}": self.step(contender, each) for each in layouts}
            elif self.network.has_openvino_peer:
                job["openvino first"] = self.step(contender, "first")
        return {name: step for name, step in job.items() if self.passes(name, step)}
