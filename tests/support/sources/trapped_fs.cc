// examples/posix_fs with traps. A word in a path, or in the bytes written, springs one.
#include <fcntl.h>
#include <tfhost/filesystem.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string_view>

extern "C" void init_posix_fs(TF_FilesystemPluginInfo* info);

namespace {

TF_FilesystemOps posix;
TF_RandomAccessFileOps posix_reader;
TF_WritableFileOps posix_writer;

void Spring(std::string_view text) {
  auto has = [&](const char* word) { return text.find(word) != text.npos; };
  if (has("!")) std::printf("about to misbehave\n");
  if (has("!segfault")) *static_cast<volatile int*>(nullptr) = 1;
  if (has("!abort")) std::abort();
  if (has("!exit")) _exit(3);
  if (has("!throw")) throw std::runtime_error("thrown on purpose");
  if (has("!slow")) usleep(300000);
  while (has("!hang")) pause();
}

void Stat(const TF_Filesystem* fs, const char* path, TF_FileStatistics* stats, TF_Status* status) {
  Spring(path);
  posix.stat(fs, path, stats, status);
}

int64_t Read(const TF_RandomAccessFile* file, uint64_t offset, size_t n, char* buffer,
             TF_Status* status) {
  int64_t count = posix_reader.read(file, offset, n, buffer, status);
  std::string_view text(buffer, count < 0 ? 0 : count);
  Spring(text);
  if (count == 0 && offset > 0) return -1;  // How some plugins count a read at the end.
  return text.find("!overrun") == text.npos ? count : n + 1000;
}

void Append(const TF_WritableFile* file, const char* buffer, size_t n, TF_Status* status) {
  Spring({buffer, n});
  posix_writer.append(file, buffer, n, status);
}

}  // namespace

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  init_posix_fs(info);
  TF_FilesystemPluginOps* ops = info->ops;
  posix = *ops->filesystem_ops;
  posix_reader = *ops->random_access_file_ops;
  posix_writer = *ops->writable_file_ops;
  ops->filesystem_ops->stat = Stat;
  ops->random_access_file_ops->read = Read;
  ops->writable_file_ops->append = Append;
#ifdef FAULT
  FAULT;
#endif
}
