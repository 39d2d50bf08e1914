"""Errors in training that a message explains better than a traceback does. No torch."""


class SchedulerFailed(RuntimeError):
    """Somebody else's scheduler raised an error as it was stepped."""


def is_out_of_memory(error: BaseException) -> bool:
    # torch's allocators raise a RuntimeError, or a subclass of it.
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(words in str(error) for words in signs)
    )
