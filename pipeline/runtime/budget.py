"""What many streams hold together."""


class Budget:
    """Pass one to many calls, and `used` is about the bytes that their streams hold: 0 once all have closed."""

    __slots__ = ("used",)

    def __init__(self) -> None:
        self.used = 0
