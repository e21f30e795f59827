silent-regression: silent-regression.cu
	nvcc -O2 -arch=native $< -o $@
