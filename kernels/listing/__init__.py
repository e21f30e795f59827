"""Machine code beside its source: SASS from nvdisasm, PTX, and the arrays that each instruction accesses."""
