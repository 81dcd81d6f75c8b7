// Built once for each instruction set, with LANES and the name ROUTINES defined. All its code has
// internal linkage and uses no library templates, so the linker cannot mix one build with another.
#include "simd/routines.h"

#include "simd/cells.h"
#include "simd/quantized.h"
#include "simd/rows.h"
#include "simd/steps.h"
#include "simd/tile.h"
#include "simd/windows.h"
#include "simd/winograd_transforms.h"

namespace cpu {
namespace {

template <bool kVnni>
constexpr Routines ListRoutines() {
  Routines routines{};
  routines.lanes = kLanes;
  routines.tile_rows = kTileRows;
  routines.panel_vectors = kPanelVectors;
  ListTiles(routines);
  ListQuantizedTiles<kVnni>(routines);
  routines.quantize_row = QuantizeRow;
  routines.quantize_weights = QuantizeWeights;
  routines.dot_rows = DotRows;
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
  routines.lstm_cell = LstmCell;
  routines.gru_cell = GruCell;
  return routines;
}

}  // namespace

// Without VNNI, and with it.
extern constexpr Routines ROUTINES[] = {ListRoutines<false>(), ListRoutines<(kLanes > 4)>()};

}  // namespace cpu
