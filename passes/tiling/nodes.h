#pragma once

#include "passes/tiling/plan_builder.h"

// Each function adds the launches of one node to the plan, and binds the node's results.
namespace samebits::passes {

void tileNode(PlanBuilder& plan, attn::AttentionOp op);
void tileNode(PlanBuilder& plan, attn::CheckBoundsOp op);
void tileNode(PlanBuilder& plan, attn::RowTermsOp op);
void tileNode(PlanBuilder& plan, attn::AttentionGradOp op);
void tileNode(PlanBuilder& plan, attn::MatmulOp op);
void tileNode(PlanBuilder& plan, attn::MapOp op);
void tileNode(PlanBuilder& plan, attn::ViewOp op);
void tileNode(PlanBuilder& plan, attn::ReduceOp op);
void tileNode(PlanBuilder& plan, attn::ScatterOp op);

} // namespace samebits::passes
