/* Calls the library that `run.export("product.so")` wrote for "matmul:4,8,16". */
#include <stdio.h>

#include "product.h"

int main(void) {
  float a[4 * 16], b[16 * 8], c[4 * 8];
  for (int n = 0; n < 4 * 16; n++) a[n] = (float)(n % 5);
  for (int n = 0; n < 16 * 8; n++) b[n] = (float)(n % 7);

  product_kernel kernel;
  if (product_open("./product.so", &kernel) || product_run(kernel, a, b, c)) {
    fprintf(stderr, "%s\n", product_error());
    return 1;
  }
  for (int n = 0; n < 4 * 8; n++) printf("%g\n", c[n]);
  product_close(kernel);
  return 0;
}
