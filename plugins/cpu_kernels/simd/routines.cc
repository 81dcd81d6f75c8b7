// Built once for each instruction set, with LANES and the name ROUTINES defined. All its code has
// internal linkage and uses no library templates, so the linker cannot mix one build with another.
#include "simd/routines.h"

#include "simd/rows.h"
#include "simd/steps.h"
#include "simd/tile.h"
#include "simd/windows.h"
#include "simd/winograd_transforms.h"

namespace cpu {
namespace {

constexpr Routines ListRoutines() {
  Routines routines{};
  routines.lanes = kLanes;
  routines.tile_rows = kTileRows;
  routines.panel_vectors = kPanelVectors;
  ListTiles(routines);
  routines.depthwise = Depthwise;
  routines.max_pool = Pool<false>;
  routines.average_pool = Pool<true>;
  routines.winograd_input = WinogradInput;
  routines.winograd_output = WinogradOutputSquare;
  routines.functions = kFunctions;
  routines.functions_end = kFunctions + sizeof kFunctions / sizeof *kFunctions;
  routines.sum = Sum::kReducer;
  routines.max = Max::kReducer;
  routines.min = Min::kReducer;
  routines.softmax = Softmax;
  routines.log_softmax = LogSoftmax;
  routines.layer_norm = LayerNorm;
  return routines;
}

}  // namespace

extern constexpr Routines ROUTINES = ListRoutines();

}  // namespace cpu
