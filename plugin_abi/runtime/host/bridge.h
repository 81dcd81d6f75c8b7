/* What plugins/tf_bridge and tfhost.tensorflow say to each other. */
#ifndef TFHOST_RUNTIME_HOST_BRIDGE_H_
#define TFHOST_RUNTIME_HOST_BRIDGE_H_

#include "tfhost/filesystem.h"

TFHOST_BEGIN_C

/* One file operation. It and all that it points to last until the server returns. */
typedef struct TFHostBridgeCall {
  const char* operation; /* The name of a method in tfhost/tensorflow/server.py. */
  const char* path;
  const char* target;
  int64_t file; /* The number of an open file. Opening sets it. */
  uint64_t offset;
  char* data;
  size_t size;

  /* The server sets the rest. */
  int code;
  bool interrupted; /* By Ctrl-C, which the program must still get to see. */
  int64_t count;
  TF_FileStatistics statistics;
  /* Takes a copy of an error's message, or of names that each end in a null character. */
  void (*reply)(struct TFHostBridgeCall* call, const char* text, size_t size);
} TFHostBridgeCall;

typedef void (*TFHostBridgeServer)(TFHostBridgeCall* call);

/* tfhost_bridge_offer: the next TF_InitPlugin registers this scheme. */
typedef void (*TFHostBridgeOffer)(const char* scheme, TFHostBridgeServer server);

/* tfhost_bridge_shut: waits for the calls that are in the server, and refuses all later ones. */
typedef void (*TFHostBridgeShut)(void);

TFHOST_END_C

#endif /* TFHOST_RUNTIME_HOST_BRIDGE_H_ */
