"""Signal handling inside compiled loops, which would otherwise ignore Ctrl-C."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from skitr.utils.jit import jit_compile

# Roughly 20 ms. Acquiring the GIL more often would slow down concurrent threads.
_OPERATIONS_PER_POLL = 20_000_000


@jit_compile
def poll_signals(n_operations: int) -> int:
    """Run pending signal handlers if `n_operations` is large; then return 0.

    Otherwise return `n_operations`, so that a loop accumulates its cost with
    ``n_operations = poll_signals(n_operations + cost)``. A handler's exception, such as
    KeyboardInterrupt, propagates to the Python caller.
    """
    if n_operations < _OPERATIONS_PER_POLL:
        return n_operations
    _check_signals()
    return 0


def _generate_signal_check(context: Any, builder: Any, *_: Any) -> Any:
    """Emit a call to `PyErr_CheckSignals` with the GIL held."""
    api, function_type = context.get_python_api(builder), ir.FunctionType(_C_INT, [])
    check = cgutils.get_or_insert_function(  # type: ignore[no-untyped-call]
        builder.module, function_type, "PyErr_CheckSignals"
    )
    gil_state = api.gil_ensure()
    status = builder.call(check, [])
    api.gil_release(gil_state)
    with builder.if_then(builder.icmp_signed("!=", status, _C_INT(0)), likely=False):
        context.call_conv.return_exc(builder)
    return context.get_dummy_value()


def _infer_signal_check(typing_context: Any) -> Any:
    return types.void(), _generate_signal_check


_C_INT = ir.IntType(32)
_check_signals: Any = intrinsic(_infer_signal_check)
