# A program for each family: the tests of ../FAMILY on `test::gpu`, and this folder's FAMILY_*
# files. Only the .cu files hold kernels. Tests named *_cpu_test.cpp are about the CPU alone.
