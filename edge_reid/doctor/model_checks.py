"""Checks the accelerator, and self-tests the models on it."""

from __future__ import annotations

from typing import Generator

from edge_reid.doctor.check_result import CheckResult
from edge_reid.engines.platforms import detect_platforms, get_ncs1_notice
from edge_reid.engines.selection import choose_runtime, parse_engine
from edge_reid.errors import EdgeReidError, SelfTestError
from edge_reid.models.model_cache import CameraModels, ModelCache
from edge_reid.node.settings import NodeSettings

_ACCELERATOR_FIX = "check its cable or driver, and reinstall this board's bundle; `edge-reid platforms` names the board"
_MODELS_FIX = "reinstall the bundle, with models that were exported for this board"
_SELF_TEST_FIX = (
    "check the accelerator's power and driver; if it still fails, send the file from `doctor --report FILE`"
)
_MODEL_ROLES = ("detector", "embedder")  # in the order of `CameraModels.run_self_tests`


def check_inference(
    settings: NodeSettings, model_cache: ModelCache
) -> Generator[CheckResult, None, CameraModels | None]:
    """Yield the accelerator and model checks. Return the models if they work; `model_cache` owns them."""
    accelerator_result = _check_accelerator(settings)
    if _is_known_engine(settings.engine):  # otherwise the detail quotes the configuration
        accelerator_result = accelerator_result._replace(facts={"detail": accelerator_result.detail})
    yield accelerator_result
    if accelerator_result.status == "failed":
        yield CheckResult("models", "skipped", "they need the accelerator")
        return None
    models, models_result = _check_models(settings, model_cache)
    yield models_result
    return models


def _is_known_engine(engine: str) -> bool:
    try:
        return engine.lower() == "auto" or bool(parse_engine(engine))
    except EdgeReidError:
        return False


def _check_accelerator(settings: NodeSettings) -> CheckResult:
    try:
        runtime = choose_runtime(settings.engine)
    except EdgeReidError as error:
        return CheckResult("accelerator", "failed", str(error), _ACCELERATOR_FIX)
    if runtime.device != "cpu":
        return CheckResult("accelerator", "ok", str(runtime))
    if settings.engine == "auto":
        unused = next((platform for platform in detect_platforms() if platform.device != "cpu"), None)
        if unused and unused.automatic:
            unused_runtime = parse_engine(unused.name)
            reason = unused_runtime.find_missing_requirement() or unused_runtime.find_import_error()
            return CheckResult("accelerator", "failed", f"{unused.name} is unused: {reason}", _ACCELERATOR_FIX)
        if unused:
            detail = f"{runtime}, although {unused.name} is present"
            return CheckResult("accelerator", "note", detail, f"install the bundle for {unused.name} to use it")
        if notice := get_ncs1_notice():
            return CheckResult("accelerator", "note", str(runtime), notice)
    return CheckResult("accelerator", "ok", f"{runtime} on the CPU")


def _check_models(settings: NodeSettings, model_cache: ModelCache) -> tuple[CameraModels | None, CheckResult]:
    """Load and self-test both models. Return them if they pass, and the result."""
    try:
        models = model_cache.get_models(settings.engine, settings.detector, settings.embedder)
        self_tests = models.run_self_tests()
        embedding_space = models.get_embedder().space
    except EdgeReidError as error:
        error_facts = {"error": type(error).__name__}
        if not (settings.detector or settings.embedder):  # otherwise the message may quote a configured path
            error_facts["detail"] = str(error)
        fix = _SELF_TEST_FIX if isinstance(error, SelfTestError) else _MODELS_FIX
        return None, CheckResult("models", "failed", str(error), fix, error_facts)
    facts: dict[str, object] = {
        role: {"runtime": result.runtime, "reference": result.reference, "relative_error": result.relative_error}
        for role, result in zip(_MODEL_ROLES, self_tests)
    }
    facts["runtime_version"] = models.runtime.version
    detail = f"{'; '.join(map(str, self_tests))}; the embedding space is {embedding_space}"
    return models, CheckResult("models", "ok", detail, facts=facts)
