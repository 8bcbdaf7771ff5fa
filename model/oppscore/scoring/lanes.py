"""Machine operations that Numba has no name for, over one mask for each tree of a block.

They are plain LLVM vector operations, so they compile to whatever the processor has: AVX-512,
AVX2, NEON or none. Arrays are addressed flat, by element.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

LANES = 16

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

_VECTOR = ir.VectorType(ir.IntType(64), LANES)


class _Masks(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(f"masks{LANES}")


extending.register_model(_Masks)(
    lambda manager, kind: extending.models.PrimitiveModel(manager, kind, _VECTOR)
)
_MASKS = _Masks()


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, _start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _MASKS(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, _start: Any, _masks: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, _MASKS), generate


@intrinsic
def prefetch(_: Any, array: Any, _start: Any) -> Any:
    """Ask for a cache line, to be read soon from the second-level cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, byte = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        address = builder.bitcast(_address(context, builder, signature, arguments), byte)
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [address, word(0), word(2), word(1)])

    return types.void(array, types.intp), generate


@intrinsic
def nothing(_: Any) -> Any:
    return _MASKS(), lambda *_: ir.Constant(_VECTOR, None)


@intrinsic
def union(_: Any, _one: Any, _other: Any) -> Any:
    return _MASKS(_MASKS, _MASKS), lambda _c, builder, _s, pair: builder.or_(*pair)


@intrinsic
def common(_: Any, _one: Any, _other: Any) -> Any:
    return _MASKS(_MASKS, _MASKS), lambda _c, builder, _s, pair: builder.and_(*pair)


@intrinsic
def without(_: Any, _one: Any, _other: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, pair: Any) -> Any:
        return builder.and_(pair[0], builder.not_(pair[1]))

    return _MASKS(_MASKS, _MASKS), generate


@intrinsic
def complement(_: Any, _masks: Any) -> Any:
    return _MASKS(_MASKS), lambda _c, builder, _s, arguments: builder.not_(arguments[0])


@intrinsic
def lowest_bit(_: Any, _mask: Any) -> Any:
    """Of one mask, which must not be empty."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(types.boolean, True))

    return types.uint64(types.uint64), generate
