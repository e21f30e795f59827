# A whole program, for `mctl tune -- ./heat`: heat spreads through a plate.
NVCC ?= nvcc
ARCH ?= native

heat: heat.cu
	$(NVCC) -O3 -arch=$(ARCH) heat.cu -o heat
