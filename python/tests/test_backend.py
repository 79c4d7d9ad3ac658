"""The back end of `torch.compile`. Most tests put a cheap compiler in Inductor's place."""

import copy
import random
import sys

import gradkern.torch as gkt
import pytest
import torch
from gradkern.torch import _conv_rule
from gradkern.torch._graph import rules
from gradkern.torch._verdict import Verdict
from support import close
from torch import distributed, nn
from torch._dynamo.backends.debugging import aot_eager
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

RULE = _conv_rule.judge


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    """So that tiny layers are ours, on any processor or card."""
    torch.compiler.reset()
    monkeypatch.setattr(_conv_rule, "judge", lambda *_: Verdict(True, ""))
    monkeypatch.setattr(rules, "is_large", lambda _: True)
    monkeypatch.setattr(rules, "batches", lambda _: True)
    monkeypatch.setattr(rules, "LEAST_CHANNELS_OF_A_PART", 1)


class Settings(list):
    """Those that each graph had. `graph` is the last one."""

    def batches(self, name):
        """How many tensors each call of this function works on."""
        calls = [node for node in self.graph.nodes if getattr(node.target, "__name__", "") == name]
        return [len(node.args[0]) for node in calls]


@pytest.fixture
def settings(monkeypatch):
    """Traces as Inductor does, but compiles nothing."""
    given = Settings()

    def trace(module, inputs, options):
        given.append(options)
        given.graph = module.graph
        return aot_eager(module, inputs)

    monkeypatch.setattr(torch._inductor, "compile", trace)
    return given


class Net(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)
        self.double()
        for name, term in self.state_dict().items():
            if term.dim() == 1:
                term.uniform_(0.5 if "var" in name else -1, 1.5)

    def forward(self, x):
        return self.function(self, x)


def conv(inputs=4, outputs=4, axes=2, **options):
    return getattr(nn, f"Conv{axes}d")(inputs, outputs, 3, **{"padding": 1, **options})


def images(*shape, device="cpu"):
    return torch.randn(shape or (2, 4, 6, 6), dtype=torch.float64, device=device)


def observed(model, x):
    """The results, the input as it is afterwards, the gradients and the state."""
    leaf = x.detach().requires_grad_(torch.is_grad_enabled())
    given = leaf.clone()
    results = model(given)
    results = list(results) if isinstance(results, tuple) else [results]
    gradients = ()
    if torch.is_grad_enabled():
        loss = sum((y.double() + i).sin().sum() for i, y in enumerate(results))
        wanted = [leaf, *(each for each in model.parameters() if each.requires_grad)]
        gradients = torch.autograd.grad(loss, wanted, materialize_grads=True)
    return results, given, gradients, list(model.state_dict().values())


def compiled(peer, **options):
    return torch.compile(copy.deepcopy(peer), backend="gradkern", **{"fullgraph": True, **options})


def check(peer, x, ours=None, tolerance=1e-9):
    found, expected = observed(compiled(peer) if ours is None else ours, x), observed(peer, x)
    close(found, expected, tolerance)
    assert [y.stride() for y in found[0]] == [y.stride() for y in expected[0]]


def unet(axes=2):
    def forward(self, x):
        skip = self.act(self.norm1(self.conv1(x)))
        low = self.act(self.norm2(self.down(skip)))
        joined = torch.cat([self.up(low), skip], dim=1)
        return self.head(self.act(self.norm3(self.conv2(joined))))

    norm = getattr(nn, f"InstanceNorm{axes}d")
    return Net(
        forward,
        **{f"norm{i}": norm(4, affine=True, track_running_stats=i == 2) for i in (1, 2, 3)},
        conv1=conv(axes=axes),
        down=conv(axes=axes, stride=2),
        up=getattr(nn, f"ConvTranspose{axes}d")(4, 4, 2, 2),
        conv2=conv(8, 4, axes),
        head=conv(axes=axes),
        act=nn.LeakyReLU(0.1, inplace=True),
    )


def residual_block():
    def forward(self, x):
        y = self.norm2(self.conv2(functional.relu(self.norm1(self.conv1(x)), inplace=True)))
        y += self.shortcut(x)
        return y.relu_()

    layers = {name: conv(bias=name == "conv2") for name in ("conv1", "conv2", "shortcut")}
    return Net(forward, **layers, norm1=nn.BatchNorm2d(4), norm2=nn.BatchNorm2d(4, affine=False))


@pytest.mark.parametrize("axes", [1, 3])
def test_a_u_net_is_nothing_but_fused_convolutions(axes, device, kernels, settings, monkeypatch):
    monkeypatch.setattr(rules, "splits", lambda *_: True)
    check(unet(axes).to(device), images(2, 4, *[6] * axes, device=device))
    forward = [name for name in kernels.take() if "backward" not in name]
    # The skip has two readers, so its norm is a pass of its own.
    assert sorted(forward) == [*["fused_conv"] * 5, "fused_conv_transpose", "normalize"]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_batch_norm_tracks_its_statistics_over_steps(layout, device, kernels, settings):
    peer = residual_block().to(device, memory_format=layout)
    ours = compiled(peer)
    for _ in range(2):
        check(peer, images(device=device).contiguous(memory_format=layout), ours)
    assert kernels.take()[:4] == ["fused_conv", "fused_conv", "fused_conv", "normalize"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_folded_weights_are_never_stale(mode, device, kernels, settings):
    peer, x = residual_block().to(device).eval(), images(device=device)
    ours = compiled(peer)
    for _ in range(2):
        with mode():
            check(peer, x, ours)
        assert [each["activation"] for _, each in kernels[:3]] == ["clamp", "identity", "clamp"]
        kernels.clear()
        for model in (ours, peer):
            model.conv1.weight.data *= 2
            model.norm2.running_var.data += 1


def test_a_grouped_transposed_layer_folds_too(settings):
    up = nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2)
    check(Net(lambda n, x: n.norm(n.up(x)), up=up, norm=nn.BatchNorm2d(6)).eval(), images())


def test_functional_calls_padding_and_resampling_are_found(device, kernels, settings):
    def forward(self, x):
        x = functional.conv2d(functional.pad(x, (2, 0, 0, 1)), self.conv.weight, padding="valid")
        x = functional.silu(functional.group_norm(x, 2, eps=1e-3))
        x = functional.dropout(x, 0.5, training=False).contiguous()
        x = functional.gelu(functional.conv2d(x, self.conv.weight[..., :1], None, 1, "same"))
        return functional.interpolate(x, scale_factor=2, mode="bilinear")

    check(Net(forward, conv=conv()).to(device), images(device=device))
    (_, first), (_, second), (third, _) = kernels[:3]
    assert (first["padding"], first["padding_end"], first["moments_for"]) == ([0, 2], [1, 0], 2)
    assert (second["prologue"], second["activation"], third) == ("silu", "gelu", "resample")


def test_a_lone_activation_becomes_a_prologue_beside_its_input_as_a_residual(kernels, settings):
    check(Net(lambda n, x: (y := n.a(x)) + n.a(functional.elu(y)), a=conv()), images())
    assert [each["prologue"] for _, each in kernels] == ["identity", "elu", "elu", "identity"]


def overwrites_through_a_view(self, x):
    y = self.a(x)
    before = self.b(y.sigmoid())
    y.view(2, -1)[:, ::3] = 1
    return before + self.b(y)


def overwrites_what_a_view_shows(self, x):
    y = self.a(x)
    view = y[:, :2]
    y.relu_()
    return view, y


def overwrites_a_name_that_is_used_later(self, x):
    y = self.a(x)
    same = y.contiguous()
    y += self.b(x)
    return self.norm(same), same * 2


def overwrites_the_input(self, x):
    y = self.a(x * 1)
    x.mul_(3)
    x += y
    return functional.relu(self.b(x) + y)


def overwrites_a_residual_after_it_is_added(self, x):
    residual = x.cos() * 1
    y = functional.relu6(self.norm(self.a(x)) + residual)
    residual.zero_()
    return y, residual


def overwrites_a_result_that_tells_a_slope(self, x):
    return functional.leaky_relu(self.a(x)).add_(1).div_(2)


def evaluates_a_norm_that_it_then_trains(self, x):
    statistics = (self.norm.running_mean.clone(), self.norm.running_var.clone())
    return self.norm(self.b(functional.batch_norm(self.a(x), *statistics, self.norm.weight)))


def overwrites_statistics_after_their_use(self, x):
    y = functional.batch_norm(self.a(x), self.norm.running_mean, self.norm.running_var.clone())
    self.norm.running_var.data.mul_(2)
    return y


def tracks_statistics_in_a_slice(self, x):
    statistics = (self.norm.running_mean[1:], self.norm.running_var[:3])
    return functional.batch_norm(
        functional.conv2d(x, self.a.weight[:3]), *statistics, training=True
    )


def uses_values_twice(self, x):
    y = self.a(x)
    z = self.norm(y)
    return self.b(z) + z.relu(), y + y, y.relu()


def leaves_out_a_gradient(self, x):
    y = self.a(x)
    with torch.no_grad():
        frozen = self.b(y.relu())
        y.add_(frozen)
    return self.norm(y) + frozen


def shares_a_norm_with_pytorch(self, x):
    return self.norm(x.sin()) + self.norm(self.a(x)) + self.norm(x.cos())


def drops_a_norm_s_result(self, x):
    y = self.a(x)
    self.norm(y)
    return y


def changes_a_shape_in_place(self, x):
    return self.b(self.a(x).transpose_(2, 3)[..., 1:]).unsqueeze_(0)


def writes_to_out(self, x):
    with torch.no_grad():
        y = self.a(x)
        torch.add(y, self.b(x), out=y)
    return self.b(y)


def gates_by_a_mean(self, x):
    y = self.a(x)
    y *= functional.hardsigmoid(y.mean((2, 3), keepdim=True), inplace=True)
    return y.mean((2, 3)), torch.add(y, self.b(y), alpha=2), y.permute(0, 2, 3, 1)


def checkpoints(self, x):
    block = lambda y: self.b(functional.group_norm(self.a(y), 2).relu())  # noqa: E731
    return checkpoint(block, self.a(x), use_reentrant=False)


class ViewsItsGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, dy):
        return -dy.view(2, -1).view_as(dy)


def has_a_gradient_of_its_own(self, x):
    return self.b(ViewsItsGradient.apply(self.a(x)))


def maps_over_the_batch(self, x):
    return torch.vmap(lambda each: self.a(each[None])[0] + self.b(x)[0])(x)


@pytest.mark.parametrize(
    "function",
    [
        *(overwrites_through_a_view, overwrites_what_a_view_shows, overwrites_the_input),
        *(overwrites_a_name_that_is_used_later, overwrites_a_residual_after_it_is_added),
        *(overwrites_a_result_that_tells_a_slope, uses_values_twice, leaves_out_a_gradient),
        *(shares_a_norm_with_pytorch, drops_a_norm_s_result, changes_a_shape_in_place),
        *(writes_to_out, gates_by_a_mean, checkpoints, maps_over_the_batch),
        *(has_a_gradient_of_its_own, evaluates_a_norm_that_it_then_trains),
        *(overwrites_statistics_after_their_use, tracks_statistics_in_a_slice),
    ],
)
def test_it_agrees_with_pytorch_on_a_model_that(function, kernels, settings):
    check(Net(function, a=conv(), b=conv(), norm=nn.BatchNorm2d(4)), images())
    assert bool(kernels) == (function not in (changes_a_shape_in_place, maps_over_the_batch))


#: Each takes the model and two tensors of one shape, and gives a third.
STATEMENTS = [
    lambda n, x, y: n.a(x),
    lambda n, x, y: n.b(functional.pad(x, (1, 1, 2, 0))),
    lambda n, x, y: n.joined(torch.cat([x, y], 1)),
    lambda n, x, y: n.batch(x),
    lambda n, x, y: n.frozen(n.a(x)),
    lambda n, x, y: n.group(x),
    lambda n, x, y: functional.elu(x),
    lambda n, x, y: functional.hardswish(x),
    lambda n, x, y: functional.leaky_relu(x * 1, 0.2, inplace=True),
    lambda n, x, y: x + y,
    lambda n, x, y: n.a(x).add_(y),
    lambda n, x, y: n.group(x).sub_(y),
    lambda n, x, y: x * y.tanh(),
    lambda n, x, y: x.transpose(2, 3),
    lambda n, x, y: functional.interpolate(functional.max_pool2d(x, 2), scale_factor=2),
    lambda n, x, y: functional.avg_pool2d(x, 3, 1, 1),
]


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_pytorch_on_random_programs(seed, settings):
    choose = random.Random(seed)
    program = [
        (choose.choice(STATEMENTS), choose.choice([-1, -1, -1, -2]), choose.randrange(i + 2))
        for i in range(12)
    ]

    def forward(self, x):
        values = [x, self.a(x)]
        for statement, first, second in program:
            values.append(statement(self, values[first], values[second]))
        return values[-1].contiguous(), values[6].contiguous()

    norms = {"batch": nn.BatchNorm2d(4), "frozen": nn.BatchNorm2d(4).eval()}
    layers = {"a": conv(), "b": conv(padding=0), "joined": conv(8), "group": nn.GroupNorm(2, 4)}
    check(Net(forward, **layers, **norms), images(), tolerance=1e-7)


@pytest.mark.parametrize("dynamic", [None, True])
def test_one_graph_serves_changing_shapes(dynamic, device, kernels, settings):
    peer = residual_block().to(device)
    ours = compiled(peer, dynamic=dynamic)
    for shape in ((2, 4, 6, 7), (3, 4, 8, 10), (5, 4, 11, 8)):
        kernels.clear()
        settings.clear()
        check(peer, images(*shape, device=device), ours)
        assert any(each.get("prologue") == "clamp" for _, each in kernels)
    assert not settings


def test_it_works_across_graph_breaks(kernels, settings):
    def forward(self, x):
        y = self.a(x)
        torch._dynamo.graph_break()
        return self.a(y.view(2, 4, 6, 6).relu_()), y

    peer = Net(forward, a=conv())
    check(peer, images(), compiled(peer, fullgraph=False))
    assert len(settings) == 2 and kernels.take().count("fused_conv") == 2


def test_a_cache_that_the_graph_overwrites_is_not_read_by_our_backward_pass(kernels, settings):
    def forward(self, x):
        y = self.joined(torch.cat([self.cache, self.a(x)], 1))
        self.cache.copy_(x.detach())
        return self.a(y)

    peer = Net(forward, a=conv(), joined=conv(8))
    peer.register_buffer("cache", images().contiguous(memory_format=torch.channels_last))
    ours = compiled(peer)
    check(peer, images(), ours)
    assert kernels.take().count("fused_conv") == 2
    with torch.no_grad():
        check(peer, images(), ours)
    assert kernels.take().count("fused_conv") == 3


def test_autocast_gives_pytorch_s_dtypes_and_accuracy(device, kernels, settings):
    def forward(self, x):
        with torch.autocast(device, torch.bfloat16):  # which leaves float64 alone
            y = self.norm(self.a(self.unet(x)))
            return y, self.a(functional.interpolate(y + x, scale_factor=2, mode="bilinear"))

    def flat(outcome):
        return torch.cat([y.flatten().double() for y in (*outcome[0], *outcome[2])])

    peer = Net(forward, unet=unet(), a=conv(), norm=nn.GroupNorm(2, 4)).to(device).float()
    x, ours = images(2, 4, 12, 12, device=device).float(), compiled(peer)
    right = flat(observed(copy.deepcopy(peer).double(), x.double()))
    found, expected = observed(ours, x), observed(peer, x)
    assert [y.dtype for y in found[0]] == [y.dtype for y in expected[0]]
    assert (flat(found) - right).norm() < 2 * (flat(expected) - right).norm()
    assert "fused_conv_backward" in kernels.take()


def test_weights_are_cast_together_only_if_nothing_changes_them(device, settings):
    def forward(self, x):
        with torch.autocast(device, torch.float16, cache_enabled=False):
            self.unused(x)
            y = self.frozen(self.a(x))
            self.changed.weight.data.neg_()
            y = self.linear(self.changed(y))
            with torch.no_grad():
                z = self.b(x)
            return self.b(y) + z

    layers = {name: conv() for name in ("a", "b", "unused", "frozen", "changed")}
    peer = Net(forward, **layers, linear=nn.Linear(6, 6)).to(device).float()
    peer.frozen.requires_grad_(False)
    check(peer, images(device=device).float(), tolerance=0.05)
    assert settings.batches("cast_all") == [9, 2, 2]  # all but changed.weight, and b in each mode


def test_norms_are_updated_together_only_if_nothing_else_reads_their_buffers(device, settings):
    def forward(self, x):
        for norm in (*self.norms, self.norms[3]):
            x = norm(self.a(x)[..., 1:] if norm is self.norms[0] else self.a(x))
        return x, self.norms[2].running_mean + self.norms[2].num_batches_tracked

    norms = nn.ModuleList(nn.BatchNorm2d(4, momentum=0.3 if i == 4 else 0.1) for i in range(7))
    peer = Net(forward, a=conv(), norms=norms).to(device)
    ours = compiled(peer)
    for _ in range(2):
        check(peer, images(device=device), ours)
    assert settings.batches("graph_track.default") == [6]  # two for each of norms 1, 5 and 6
    assert settings.batches("graph_count.default") == [5]


@pytest.mark.gpu
def test_a_graph_with_a_second_stream_is_left_to_inductor(kernels):
    side = torch.cuda.Stream()

    def forward(self, x):
        main, y = torch.cuda.current_stream(), self.a(x)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            z = self.b(y)
        main.wait_stream(side)
        return (y + z).relu()

    with torch.no_grad():  # PyTorch 2.11 cannot compile this graph's backward pass
        check(Net(forward, a=conv(), b=conv()).cuda(), images(device="cuda"))
    assert not kernels


def test_a_converted_model_is_fused_and_keeps_its_algorithm(kernels, settings):
    peer = unet()
    ours = torch.compile(gkt.convert(copy.deepcopy(peer), algorithm="direct"), backend="gradkern")
    check(peer, images(2, 4, 32, 32), ours)
    assert {each["algorithm"] for name, each in kernels if name == "fused_conv"} == {"direct"}


def test_modes_and_options_reach_inductor_but_for_the_algorithm(kernels, settings):
    peer = Net(lambda n, x: n.a(x), a=conv())
    check(peer, images(), compiled(peer, options={"algorithm": "direct", "size_asserts": False}))
    assert kernels[0][1]["algorithm"] == "direct"
    check(peer, images(), compiled(peer, mode="reduce-overhead"))
    assert settings == [{"size_asserts": False}, {"triton.cudagraphs": True}]
    with pytest.raises(Exception, match="algorithm is 'fast'"):
        compiled(peer, options={"algorithm": "fast"})(images())


def test_it_works_in_the_pieces_that_data_parallel_cuts(
    device, tmp_path, monkeypatch, kernels, settings
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    layers = [conv(4, 128), nn.ReLU(True), conv(128, 128), nn.BatchNorm2d(128), nn.ReLU(True)]
    peer = Net(lambda n, x: n.all(x), all=nn.Sequential(*layers, conv(128, 128))).to(device)
    x = images(device=device)
    distributed.init_process_group("gloo", (tmp_path / "meeting").as_uri(), rank=0, world_size=1)
    try:
        ours = nn.parallel.DistributedDataParallel(copy.deepcopy(peer), bucket_cap_mb=1)
        for model in (torch.compile(ours, backend="gradkern"), peer):
            model(x).sin().sum().backward()
    finally:
        distributed.destroy_process_group()
    close(*([each.grad for each in model.parameters()] for model in (ours, peer)))
    assert len(settings) > 1 and "fused_conv_backward" in kernels.take()


def test_a_graph_with_nothing_for_us_is_left_as_it_is(monkeypatch, kernels, settings):
    monkeypatch.setattr(_conv_rule, "judge", lambda *_: Verdict(False, ""))
    check(unet(), images(), tolerance=1e-12)
    assert not kernels


def test_the_rule_takes_a_large_layer_and_leaves_a_tiny_one(device, monkeypatch, kernels, settings):
    monkeypatch.setattr(_conv_rule, "judge", RULE)
    model = compiled(Net(lambda n, x: n.a(x), a=conv(8, 8, 3)).to(device).float(), dynamic=False)
    for size, expected in ((2, []), (64 if device == "cuda" else 12, ["fused_conv"])):
        model(torch.randn(1, 8, size, size, size, device=device))
        assert kernels.take() == expected


def test_inductor_compiles_the_rewritten_graph(device, kernels):
    peer = Net(lambda n, x: n.norm(n.a(x)).relu(), a=conv(), norm=nn.BatchNorm2d(4)).to(device)
    quick = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
    with torch._inductor.config.patch(quick):
        check(peer, images(device=device))
    forward, backward = ["fused_conv", "normalize"], ["batch_norm_backward", "fused_conv_backward"]
    assert kernels.take() == forward + backward


@pytest.mark.gpu
def test_cuda_graphs_replay_it_with_new_inputs_and_weights(kernels):
    peer = residual_block().cuda()
    ours = compiled(peer, mode="reduce-overhead")
    for _ in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        kernels.clear()
        check(peer, images(device="cuda"), ours)
        for model in (ours, peer):
            model.conv1.weight.data += 0.1
    assert not kernels  # since a replay runs no Python


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.usefixtures("settings")
def test_a_linear_layer_runs_as_a_pointwise_one(dynamic, monkeypatch, kernels):
    def forward(self, x):
        wide = self.widen(self.conv(x).permute(0, 2, 3, 1)).relu_()
        return self.narrow(wide).permute(0, 3, 1, 2) + x, self.across(x)

    monkeypatch.setattr(rules, "takes_linear", lambda *_: True)
    layers = {"widen": nn.Linear(4, 9), "narrow": nn.Linear(9, 4, False), "across": nn.Linear(6, 1)}
    peer = Net(forward, conv=conv(), **layers)
    check(peer, images(), compiled(peer, dynamic=dynamic))
    assert kernels.take().count("fused_conv") == 4
