// samebits-opt: runs single passes on MLIR text.

#include "ir/module.h"
#include "passes/pipeline.h"

#include <mlir/Tools/mlir-opt/MlirOptMain.h>

int main(int argc, char** argv) {
  mlir::DialectRegistry registry;
  samebits::registerDialects(registry);
  samebits::passes::registerPasses();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "The passes of samebits\n", registry));
}
