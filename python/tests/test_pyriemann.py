"""The oracle is pyRiemann itself, without the patch."""

import contextlib
import functools
import importlib
import inspect
import os
import pickle
import runpy
import threading
import warnings
from pathlib import Path

import gradkern
import numpy as np
import pytest
from gradkern.pyriemann import TESTED_VERSIONS, _arrays, _patch, _routes, patch, unpatch
from gradkern.pyriemann._detour import detour_of
from gradkern.pyriemann._fingerprint import Fingerprint
from support import output_of

pyriemann = pytest.importorskip("pyriemann")
if pyriemann.__version__ not in TESTED_VERSIONS:
    digests = [Fingerprint(function).digest for _, function, _ in _patch.targets() if function]
    pytest.skip(f"an untested pyRiemann, with the fingerprints {digests}", allow_module_level=True)

import joblib  # noqa: E402
from pyriemann.classification import MDM, SVC, FgMDM, KNearestNeighbor, TSClassifier  # noqa: E402
from pyriemann.estimation import Covariances, XdawnCovariances  # noqa: E402
from pyriemann.spatialfilters import CSP  # noqa: E402
from pyriemann.tangentspace import FGDA, TangentSpace  # noqa: E402
from pyriemann.transfer import TLCenter, encode_domains  # noqa: E402
from sklearn import discriminant_analysis  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402

ROOT = Path(__file__).resolve().parents[2]
GEOMETRY = f"pyriemann.{'geometry' if hasattr(pyriemann, 'geometry') else 'utils'}"
base, covariance, distance, geodesic, mean, tangent = (
    importlib.import_module(f"{GEOMETRY}.{name}")
    for name in ("base", "covariance", "distance", "geodesic", "mean", "tangentspace")
)
gmean = getattr(mean, "gmean", None) or mean.mean_covariance

rng = np.random.default_rng(0)
LABELS = np.arange(24) % 3
SIGNALS = rng.standard_normal((24, 5, 40)) * rng.uniform(1, 2, (3, 5, 1))[LABELS] + 0.3
MATRICES = SIGNALS @ SIGNALS.swapaxes(1, 2) / 40
WEIGHTS = rng.uniform(1, 2, 24)
METRICS = ["riemann", "logeuclid", "logchol", "wasserstein"]


@pytest.fixture(autouse=True)
def unpatched():
    yield
    unpatch()


@pytest.fixture
def kernels(monkeypatch):
    """The names of our functions that have given a result."""
    names = []

    def compute(kernel, *args, **params):
        result = _arrays.compute(kernel, *args, **params)
        names.append(kernel.__name__)
        return result

    monkeypatch.setattr(_routes, "compute", compute)
    return names


def outcome(call, *args):
    """The result or the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(*args)
        except Exception as error:
            result = type(error), str(error), type(error.__context__)
    return result, [(each.category, str(each.message)) for each in caught]


def assert_agrees(call, *args, tolerance=1e-11):
    expected, expected_warnings = outcome(call, *args)
    with patch():
        result, given_warnings = outcome(call, *args)
    assert given_warnings == expected_warnings
    assert type(result) is type(expected)
    if isinstance(expected, tuple):
        assert result == expected
    else:
        bound = tolerance and tolerance * np.abs(np.nan_to_num(np.asarray(expected))).max(initial=0)
        np.testing.assert_allclose(result, expected, rtol=0, atol=bound, strict=True)


def is_patched():
    return detour_of(base.logm) is not None


def calls():
    """Each takes a set of matrices."""
    for name in ("expm", "logm", "sqrtm", "invsqrtm"):
        yield name, getattr(base, name)
    yield "powm", lambda x: base.powm(x, -0.3)
    yield "one logm", lambda x: base.logm(C=x[0])
    yield "weighted mean", lambda x: mean.mean_riemann(x, sample_weight=WEIGHTS[: len(x)].copy())
    yield "mean from a start", lambda x: mean.mean_riemann(x, init=x[1], tol=1e-10, maxiter=200)
    for m in [*METRICS, "logdet"]:
        yield f"distance {m}", lambda x, m=m: distance.distance(x, x[0] + x[1], m)
        yield f"one distance {m}", lambda x, m=m: distance.distance(x[0], x[1], m)
        yield f"squared {m}", lambda x, m=m: distance.distance(x, x[::-1], m, squared=True)
        yield f"pairwise {m}", lambda x, m=m: distance.pairwise_distance(x, metric=m)
        yield f"two sets {m}", lambda x, m=m: distance.pairwise_distance(x[:3], x[3:], m, True)
    for m in METRICS:
        yield f"mean {m}", functools.partial(gmean, metric=m)
        yield f"geodesic {m}", lambda x, m=m: geodesic.geodesic(x[0], x[1], 0.3, m)
        yield f"tangent {m}", lambda x, m=m: tangent.tangent_space(x, x[1], metric=m)
        yield (
            f"untangent {m}",
            lambda x, m=m: tangent.untangent_space(tangent.upper(x - x[1]) / 9, x[0], metric=m),
        )


CALLS = dict(calls())


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("unit", [1, 1e-12])
def test_each_function_runs_on_our_kernels_and_agrees(name, unit, kernels):
    assert_agrees(CALLS[name], unit * MATRICES, tolerance=3e-8 if "mean" in name else 1e-11)
    assert kernels


def test_larger_matrices_agree():
    samples = np.random.default_rng(1).standard_normal((5, 40, 90))
    for name, call in CALLS.items():
        print(name)
        assert_agrees(call, samples @ samples.swapaxes(1, 2) / 90, tolerance=3e-8)


def spoiled(value):
    x = MATRICES[:6].copy()
    x[0, 1, 3] = value
    return x


FLAT_CHANNEL = MATRICES[:6] * np.outer(*2 * [np.arange(5) > 0])
NOT_OURS = {
    "complex": MATRICES[:6] + 0.01j * (np.tri(5) - np.tri(5).T),
    "float32": MATRICES[:6].astype(np.float32),
    "integers": (100 * MATRICES[:6]).astype(int),
    "a list": MATRICES[:6].tolist(),
    "masked": np.ma.masked_array(MATRICES[:6]),
    "empty": MATRICES[:0],
    "not square": MATRICES[:6, :4],
    "a flat channel": FLAT_CHANNEL,
    "rank-deficient": SIGNALS[:6, :, :3] @ SIGNALS[:6, :, :3].swapaxes(1, 2),
    "indefinite": MATRICES[:6] - 3 * np.eye(5),
    "not symmetric": spoiled(0.5),
    "NaN above the diagonal": spoiled(np.nan),
    "infinity above the diagonal": spoiled(np.inf),
    "huge": 1e4 * MATRICES[:6],
}


@pytest.mark.parametrize("kind", NOT_OURS)
def test_odd_input_gets_pyriemann_s_results_warnings_and_errors(kind):
    for name, call in CALLS.items():
        print(name)  # for the report of a failure
        assert_agrees(call, NOT_OURS[kind], tolerance=3e-8)


def test_a_refused_call_is_tried_once_and_keeps_pyriemann_s_bits(kernels):
    assert_agrees(mean.mean_riemann, NOT_OURS["rank-deficient"], tolerance=0)
    assert not kernels
    assert_agrees(mean.mean_riemann, NOT_OURS["not symmetric"], tolerance=0)
    assert_agrees(functools.partial(mean.mean_riemann, tol=1e-15), MATRICES, tolerance=0)
    assert not kernels


@pytest.mark.parametrize(
    "options",
    [
        {"maxiter": 2},
        {"tol": 1e-2},
        {"unknown": 1},
        {"init": np.eye(4)},
        {"sample_weight": np.arange(24.0)},
        {"sample_weight": np.arange(24.0) - 1},
        {"sample_weight": np.ones(3)},
    ],
)
def test_a_mean_with_options_that_we_lack_is_pyriemann_s_iterate(options):
    assert_agrees(lambda: mean.mean_riemann(MATRICES, **options))


def test_shapes_broadcast_only_where_pyriemann_s_do():
    for a, b in [(MATRICES, MATRICES[0]), (MATRICES[0], MATRICES), (MATRICES, MATRICES[:2])]:
        assert_agrees(distance.distance_riemann, 2 * a, b)
        assert_agrees(distance.distance, 2 * a, b)
        assert_agrees(tangent.tangent_space, 2 * a, b)


def test_rounding_is_no_asymmetry_in_any_units():
    units = np.logspace(-15, 0, 5)
    x = (MATRICES + 1e-14 * np.tri(5)) * np.outer(units, units)
    assert _arrays.symmetric(x) is x
    x[3, 0, 1] *= 1.001
    with pytest.raises(ValueError, match="not symmetric"):
        _arrays.symmetric(x)


@pytest.mark.parametrize("estimator", ["cov", "scm", "lwf", "oas", "corr", np.cov, "none"])
@pytest.mark.parametrize("options", [{}, {"assume_centered": True}, {"ddof": 0}])
def test_covariances_agree(estimator, options):
    flat = SIGNALS * (np.arange(24) > 0)[:, None, None]
    for x in (SIGNALS, flat, SIGNALS[0], SIGNALS[:, :1], SIGNALS[..., :1], SIGNALS[..., :3]):
        assert_agrees(lambda x: covariance.covariances(x, estimator, **options), x)
        assert_agrees(lambda x: covariance.covariances_EP(x, SIGNALS[1], estimator, **options), x)


PIPELINES = {
    "MDM": lambda: [Covariances("lwf"), MDM()],
    "FgMDM": lambda: [Covariances(), FgMDM()],
    "Xdawn": lambda: [XdawnCovariances(1, estimator="oas"), TangentSpace()],
    "CSP": lambda: [Covariances("cov"), CSP(2, metric="riemann")],
    "neighbours": lambda: [Covariances(), KNearestNeighbor(metric="logeuclid")],
}


@pytest.mark.parametrize("name", PIPELINES)
def test_estimators_that_were_imported_before_agree(name, kernels):
    def features():
        return make_pipeline(*PIPELINES[name]()).fit(SIGNALS, LABELS).transform(SIGNALS)

    assert_agrees(features, tolerance=1e-6)
    assert {"covariance"} < set(kernels)


def test_domains_are_centred_on_our_kernels(kernels):
    x, y = encode_domains(MATRICES, LABELS, np.repeat(["a", "b"], 12))
    assert_agrees(lambda: TLCenter("a").fit_transform(x, y), tolerance=1e-7)
    assert kernels.count("spd_mean") == 2


def test_weights_reach_the_next_step_as_pyriemann_leaves_them():
    def probabilities():
        fitted = TSClassifier(clf=LogisticRegression()).fit(MATRICES, LABELS, WEIGHTS.copy())
        return fitted.predict_proba(MATRICES)

    assert_agrees(probabilities, tolerance=1e-6)


@pytest.mark.parametrize(
    ("labels", "is_ours"),
    [
        (LABELS, True),
        (np.array(list("aaabbbbb")), True),
        (LABELS[:12], True),
        (LABELS[:6], False),  # two trials give no shrinkage
        (np.array([0, 1, 1, 1, 1]), False),
    ],
)
@pytest.mark.parametrize("attribute", ["coef_", "intercept_", "covariance_", "means_"])
def test_fgda_s_discriminant_is_scikit_learn_s(labels, is_ours, attribute, monkeypatch):
    def fit():
        return getattr(FGDA("euclid").fit(MATRICES[: len(labels)], labels)._lda, attribute)

    solves, lstsq = [], discriminant_analysis.linalg.lstsq
    monkeypatch.setattr("scipy.linalg.lstsq", lambda *args: solves.append(1) or lstsq(*args))
    assert_agrees(fit)
    assert len(solves) == (1 if is_ours else 2)


@pytest.mark.parametrize("metric", ["riemann", "wasserstein"])
def test_fgda_keeps_one_direction_fewer_than_classes(metric):
    for seed in range(15):
        x = gradkern.covariance(np.random.default_rng(seed).standard_normal((60, 8, 50)))
        with patch():
            projector = FGDA(metric).fit(x, np.arange(60) % 4)._W
        assert projector.trace() == pytest.approx(3)


def test_other_discriminants_keep_their_bits():
    lda = discriminant_analysis.LinearDiscriminantAnalysis("lsqr", "auto")
    assert_agrees(lambda: lda.fit(MATRICES[:, 0], LABELS).coef_, tolerance=0)


def test_patches_nest_and_unpatch_ends_them_all():
    def described():
        return inspect.signature(base.powm), base.powm.__doc__, base.powm.__qualname__

    before, code = described(), base.powm.__code__
    with patch() as outer:
        with contextlib.suppress(KeyError), patch() as inner:
            raise KeyError
        assert is_patched()
        assert described() == before
    assert not is_patched()
    assert "logm" in outer.replaced
    assert (inner.replaced, outer.skipped) == (outer.replaced, ())
    patch()
    with patch():
        unpatch()
        assert not is_patched()
    unpatch()
    assert (base.powm.__code__, base.powm.__kwdefaults__, vars(base.powm)) == (code, None, {})


def test_a_function_is_left_alone_if_what_it_calls_is_unknown(monkeypatch, kernels):
    monkeypatch.setattr(mean, "expm", lambda x: 2 * np.eye(5))
    with pytest.warns(UserWarning, match="leaves mean_riemann alone") as _, patch() as made:
        outcome(mean.mean_riemann, MATRICES)
    assert made.skipped == ("mean_riemann",)
    assert "spd_mean" not in kernels


def test_a_table_that_is_changed_under_the_patch_is_obeyed(monkeypatch):
    with patch():
        monkeypatch.setitem(distance.distance_functions, "riemann", distance.distance_euclid)
        monkeypatch.setitem(covariance.cov_est_functions, "lwf", np.corrcoef)
        d = distance.distance(MATRICES, MATRICES[0])
        assert np.allclose(d[:, 0], np.linalg.norm(MATRICES - MATRICES[0], axis=(1, 2)))
        assert np.allclose(covariance.covariances(SIGNALS, "lwf")[0], np.corrcoef(SIGNALS[0]))


def test_a_fingerprint_sees_code_but_not_prose(tmp_path):
    def digest(name, helper):
        source = f"def helper(x):\n{helper}\nTABLE = dict(a=helper)\ndef f(x): return TABLE['a'](x)"
        (file := tmp_path / name).write_text(source)
        exec(compile(source, file, "exec"), module := {"__name__": "pyriemann.made_up"})
        return Fingerprint(module["f"]).digest

    plain = digest("a.py", " return x + 0")
    assert plain == digest("b.py", "    'Prose.'\n\n    return (x +  0)  # more")
    assert plain != digest("c.py", " return x + 1")
    assert plain != digest("d.py", " return x + 0.0")


def test_modules_that_are_imported_later_are_patched():
    program = """
        import sys, numpy as np, gradkern
        gradkern.pyriemann.patch()
        assert "pyriemann.regression" not in sys.modules
        from pyriemann.regression import KNearestNeighborRegressor
        run, ran = gradkern._call.run, set()
        gradkern._call.run = lambda name, *rest: ran.add(name) or run(name, *rest)
        x = np.eye(2) * np.arange(1.0, 7)[:, None, None]
        KNearestNeighborRegressor().fit(x, np.arange(6)).predict(x)
        print(*ran)
    """
    assert output_of(program) == "spd_distance"


def test_pickles_do_not_mention_gradkern():
    metric = {"mean": mean.mean_riemann, "distance": distance.distance_riemann}
    with patch():
        for last in (MDM(metric), FgMDM(), SVC(Cref=mean.mean_riemann)):
            fitted = make_pipeline(Covariances(), last).fit(SIGNALS, LABELS)
            saved = pickle.dumps(fitted)
            assert b"gradkern" not in saved
            assert (pickle.loads(saved).predict(SIGNALS) == fitted.predict(SIGNALS)).all()


def test_a_refusal_in_one_thread_leaves_the_others_patched(kernels):
    with patch(), detour_of(base.logm).refusal:
        base.logm(MATRICES)
        (thread := threading.Thread(target=base.expm, args=[MATRICES])).start()
        thread.join()
    assert kernels == ["expm"]


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_s_workers_follow_the_patch(backend):
    def means(jobs):
        with joblib.parallel_config(backend):
            return MDM(n_jobs=jobs).fit(MATRICES, LABELS).covmeans_

    with patch():
        ours = means(1)
        assert np.array_equal(means(2), ours)
    assert np.array_equal(means(2), means(1))
    assert not np.array_equal(means(1), ours)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_is_patched_and_does_not_wait_for_its_parent_s_threads():
    program = """
        import os, signal, numpy as np, gradkern.pyriemann
        from pyriemann.classification import MDM
        gradkern.pyriemann._arrays.THREADED_WORK = 0
        x = np.random.default_rng(0).standard_normal((400, 24, 50))
        x = np.einsum("bit,bjt->bij", x, x)  # without BLAS, some of whose builds hang in a fork
        fit = lambda: MDM().fit(x, np.arange(400) % 2).covmeans_
        gradkern.pyriemann.patch()
        means = fit()
        if os.fork() == 0:
            signal.alarm(10)
            print(np.array_equal(fit(), means), flush=True)
            os._exit(0)
        os.wait()
    """
    assert output_of(program, OMP_NUM_THREADS="2") == "True"


def test_only_large_calls_take_threads():
    for shape, threads in [((500, 24, 24), 1), ((500, 64, 64), 0)]:
        work = _arrays.work_of(np.broadcast_to(0.0, shape))
        assert _arrays.compute(dict, work) == {"threads": threads}


def test_the_eeg_gets_pyriemann_s_predictions():
    folder = Path(os.environ.get("GRADKERN_EEG_DIR", ROOT.parent / "shared/data"))
    if not (folder / "ssvep_covs.npy").exists():
        pytest.skip("GRADKERN_EEG_DIR does not have the EEG")
    x, y, subject, recording, expected = (
        np.load(folder / f"ssvep_{name}.npy")
        for name in ("covs", "labels", "subject", "recording", "pyriemann_predictions")
    )
    splits = [[(subject == one) & (recording == i) for i in (0, 1)] for one in range(1, 13)]
    with patch():
        predictions = [MDM().fit(x[a], y[a]).predict(x[b]) for a, b in splits]
    assert np.array_equal(np.concatenate(predictions), expected)


def test_the_example_and_the_page_run(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["example"])
    runpy.run_path(str(ROOT / "examples/pyriemann_pipeline.py"))
    assert capsys.readouterr().out.endswith("\n0 of 400 predictions differ\n")
    page = (ROOT / "docs/pyriemann.md").read_text("utf-8")
    exec(page.split("```python")[1].split("```")[0], {"x": MATRICES, "y": LABELS})
    assert is_patched()
    assert ", ".join(TESTED_VERSIONS) in page
