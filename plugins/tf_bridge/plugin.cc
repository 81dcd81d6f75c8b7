// A filesystem plugin for TensorFlow itself, which passes each operation on to a tfhost Host.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "call.h"

namespace tf_bridge {
namespace {

struct File {
  int64_t number;
  int64_t position;  // Of a writer.
};

template <typename Handle>
File& FileOf(const Handle* handle) {
  return *static_cast<File*>(handle->plugin_file);
}

template <typename Handle>
void Open(const char* operation, const char* path, Handle* handle, TF_Status* status) {
  Call call(operation, path);
  if (call.Send(status)) handle->plugin_file = new File{call.file, call.count};
}

template <typename Handle>
void Release(Handle* handle) {
  Call("release", FileOf(handle).number).Send(nullptr);
  delete &FileOf(handle);
}

int64_t Read(const TF_RandomAccessFile* file, uint64_t offset, size_t size, char* buffer,
             TF_Status* status) {
  Call call("read", FileOf(file).number);
  call.offset = offset;
  call.data = buffer;
  call.size = size;
  // Not -1: TensorFlow makes a string of this length before it looks at the status.
  if (!call.Send(status)) return 0;
  if (static_cast<size_t>(call.count) < size) TF_SetStatus(status, TF_OUT_OF_RANGE, "end of file");
  return call.count;
}

void Append(const TF_WritableFile* file, const char* data, size_t size, TF_Status* status) {
  Call call("append", FileOf(file).number);
  call.data = const_cast<char*>(data);
  call.size = size;
  if (call.Send(status)) FileOf(file).position += size;
}

int64_t Tell(const TF_WritableFile* file, TF_Status* status) {
  TF_SetStatus(status, TF_OK, "");
  return FileOf(file).position;
}

void Finish(const char* operation, const TF_WritableFile* file, TF_Status* status) {
  Call(operation, FileOf(file).number).Send(status);
}

void Stat(const TF_Filesystem*, const char* path, TF_FileStatistics* statistics,
          TF_Status* status) {
  Call call("stat", path);
  if (call.Send(status)) *statistics = call.statistics;
}

// A region is a copy of the file, aligned as TensorFlow wants a tensor to be.
struct Region {
  struct alignas(64) Line {
    char bytes[64];
  };
  explicit Region(size_t length) : length(length), lines(length / sizeof(Line) + 1) {}
  size_t length;
  std::vector<Line> lines;
};

Region& RegionOf(const TF_ReadOnlyMemoryRegion* region) {
  return *static_cast<Region*>(region->plugin_memory_region);
}

void NewRegion(const TF_Filesystem*, const char* path, TF_ReadOnlyMemoryRegion* result,
               TF_Status* status) {
  Call measure("stat", path);
  if (!measure.Send(status)) return;
  TF_RandomAccessFile file{};
  Open("open_reader", path, &file, status);
  if (file.plugin_file == nullptr) return;
  auto region = std::make_unique<Region>(measure.statistics.length);
  Read(&file, 0, region->length, reinterpret_cast<char*>(region->lines.data()), status);
  Release(&file);
  if (TF_GetCode(status) == TF_OK) result->plugin_memory_region = region.release();
}

void DeleteRecursively(const TF_Filesystem*, const char* path, uint64_t* undeleted_files,
                       uint64_t* undeleted_directories, TF_Status* status) {
  *undeleted_files = 0;
  *undeleted_directories = Call("delete_recursively", path).Send(status) ? 0 : 1;
}

int List(const char* operation, const char* path, char*** entries, TF_Status* status) {
  Call call(operation, path);
  if (!call.Send(status)) return -1;
  const int count = std::count(call.text.begin(), call.text.end(), '\0');
  *entries = static_cast<char**>(std::calloc(count + 1, sizeof(char*)));
  const char* name = call.text.c_str();
  for (int i = 0; i < count; ++i, name += std::strlen(name) + 1) (*entries)[i] = strdup(name);
  return count;
}

template <typename Table>
Table* NewTable() {
  return static_cast<Table*>(std::calloc(1, sizeof(Table)));
}

TF_FilesystemOps* NewFilesystemOps() {
  auto* ops = NewTable<TF_FilesystemOps>();
  ops->init = [](TF_Filesystem*, TF_Status* status) { TF_SetStatus(status, TF_OK, ""); };
  ops->cleanup = [](TF_Filesystem*) {};
  ops->translate_name = [](auto, const char* uri) { return strdup(uri); };
  ops->new_random_access_file = [](auto, auto... rest) { Open("open_reader", rest...); };
  ops->new_writable_file = [](auto, auto... rest) { Open("open_writer", rest...); };
  ops->new_appendable_file = [](auto, auto... rest) { Open("open_appender", rest...); };
  ops->new_read_only_memory_region_from_file = NewRegion;
  ops->create_dir = [](auto, auto path, auto status) { Call("create_dir", path).Send(status); };
  ops->recursively_create_dir = [](auto, auto path, auto status) {
    Call("make_dirs", path).Send(status);
  };
  ops->delete_file = [](auto, auto path, auto status) { Call("delete_file", path).Send(status); };
  ops->delete_dir = [](auto, auto path, auto status) { Call("delete_dir", path).Send(status); };
  ops->delete_recursively = DeleteRecursively;
  ops->rename_file = [](auto, auto source, auto target, auto status) {
    Call("rename", source, target).Send(status);
  };
  ops->copy_file = [](auto, auto source, auto target, auto status) {
    Call("copy", source, target).Send(status);
  };
  ops->path_exists = [](auto, auto path, auto status) { Call("exists", path).Send(status); };
  ops->stat = Stat;
  ops->get_children = [](auto, auto... rest) { return List("children", rest...); };
  ops->get_matching_paths = [](auto, auto... rest) { return List("glob", rest...); };
  return ops;
}

void Describe(const std::string& scheme, TF_FilesystemPluginOps* ops) {
  TF_SetFilesystemVersionMetadata(ops);
  ops->scheme = strdup(scheme.c_str());
  ops->filesystem_ops = NewFilesystemOps();
  // The table stops before the slots that moved in TensorFlow 2.22, so it suits both layouts.
  ops->filesystem_ops_size = TF_OFFSET_OF_END(TF_FilesystemOps, flush_caches);

  auto* reader = ops->random_access_file_ops = NewTable<TF_RandomAccessFileOps>();
  reader->cleanup = Release;
  reader->read = Read;

  auto* writer = ops->writable_file_ops = NewTable<TF_WritableFileOps>();
  writer->cleanup = Release;
  writer->append = Append;
  writer->tell = Tell;
  writer->flush = [](auto file, auto status) { Finish("flush", file, status); };
  writer->sync = [](auto file, auto status) { Finish("sync", file, status); };
  writer->close = [](auto file, auto status) { Finish("close", file, status); };

  auto* region = ops->read_only_memory_region_ops = NewTable<TF_ReadOnlyMemoryRegionOps>();
  region->cleanup = [](auto handle) { delete &RegionOf(handle); };
  region->data = [](auto handle) -> const void* { return RegionOf(handle).lines.data(); };
  region->length = [](auto handle) -> uint64_t { return RegionOf(handle).length; };
}

std::vector<std::string> offered;  // The caller holds a lock from its offers to TF_InitPlugin.

}  // namespace
}  // namespace tf_bridge

extern "C" TF_CAPI_EXPORT void tfhost_bridge_offer(const char* scheme, TFHostBridgeServer server) {
  tf_bridge::SetServer(server);
  tf_bridge::offered.push_back(scheme);
}

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  using tf_bridge::offered;
  info->plugin_memory_allocate = std::malloc;
  info->plugin_memory_free = std::free;
  info->num_schemes = offered.size();
  info->ops = static_cast<TF_FilesystemPluginOps*>(std::calloc(offered.size(), sizeof *info->ops));
  for (size_t i = 0; i < offered.size(); ++i) tf_bridge::Describe(offered[i], &info->ops[i]);
  offered.clear();
}
