#pragma once

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/IR/Matchers.h>
#include <mlir/Interfaces/InferTypeOpInterface.h>

// The names of MLIR and LLVM that the compiler uses everywhere.
namespace samebits::inline ir {

namespace arith = mlir::arith;
namespace math = mlir::math;
namespace scf = mlir::scf;

using llvm::ArrayRef;
using llvm::cast;
using llvm::DenseMap;
using llvm::dyn_cast;
using llvm::failed;
using llvm::failure;
using llvm::function_ref;
using llvm::isa;
using llvm::LogicalResult;
using llvm::SmallVector;
using llvm::StringRef;
using llvm::success;
using mlir::Block;
using mlir::IRMapping;
using mlir::ModuleOp;
using mlir::Operation;
using mlir::Region;
using mlir::Type;
using mlir::Value;
using mlir::ValueRange;

} // namespace samebits::inline ir
