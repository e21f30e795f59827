"""The texture and surface objects of one workspace, and the arrays that hold their texels.

A buffer's data stays in its slot, where the check and the probes work on it. An array gets a copy before each launch.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ...records.device import Pointer, Texture
from .driver import Driver, Handle, pitch_bytes

if TYPE_CHECKING:
    from .workspace import Slot


class Textures:
    """These are made when a launch first asks for them, and last until `release`."""

    def __init__(self, driver: Driver, slots: Mapping[str, "Slot"]) -> None:
        self._driver, self._slots = driver, slots
        self._handles: dict[tuple[str, Texture], int] = {}
        self._copies: dict[tuple[str, Texture], Handle] = {}
        """Each array or pitched allocation, by its buffer and its layout. `is_surface` says that it can be written."""

    def handle(self, pointer: Pointer, launched: Sequence[Pointer]) -> int:
        """`launched` holds all the pointers of the candidate's launch."""
        texture, name = pointer.texture, pointer.buffer
        assert texture is not None
        if (name, texture) not in self._handles:
            is_written = any(each.buffer == name and each.texture and each.texture.is_surface for each in launched)
            texels = self._slots[name].live if texture.memory == "linear" else self._copy(name, texture, is_written)
            self._handles[name, texture] = self._driver.create_texture(texture, texels)
        return self._handles[name, texture]

    def _copy(self, name: str, texture: Texture, is_written: bool) -> Handle:
        kept = texture.model_dump(include={"memory", "sizes", "dtype", "channels", "layered"})
        layout = Texture(**kept, is_surface=is_written)
        if (name, layout) not in self._copies:
            if layout.memory == "array":
                self._copies[name, layout] = self._driver.allocate_array(layout, for_surfaces=is_written)
            else:
                self._copies[name, layout] = self._driver.allocate(pitch_bytes(layout) * layout.sizes[1])
        return self._copies[name, layout]

    def fill(self) -> None:
        for (name, layout), texels in self._copies.items():
            self._driver.copy_texels(layout, texels, self._slots[name].live)

    def collect(self) -> None:
        """What a launch wrote through surfaces goes where the check compares it."""
        for (name, layout), texels in self._copies.items():
            if layout.is_surface:
                self._driver.copy_texels(layout, texels, self._slots[name].live, back=True)

    def release(self) -> None:
        while self._handles:
            (_, texture), handle = self._handles.popitem()
            self._driver.destroy_texture(texture, handle)
        while self._copies:
            (_, layout), texels = self._copies.popitem()
            (self._driver.free_array if layout.memory == "array" else self._driver.free)(texels)
