#include "tfhost/extensions.h"

int TFHost_ExtensionsVersion() { return TFHOST_EXTENSIONS_VERSION; }
