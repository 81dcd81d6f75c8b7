// A key-value store in memory that serves kv://BUCKET/KEY and fills every slot.
#include <fnmatch.h>
#include <tfhost/filesystem.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "planted.h"

namespace {

using std::string;
using Value = std::shared_ptr<const string>;  // Null for a directory.
using Fs = const TF_Filesystem*;
using Lock = std::lock_guard<std::mutex>;

std::mutex mutex;
std::map<string, Value> keys;
std::map<string, int64_t> cached_sizes;
int64_t page_size = 1000;
string token = "none";
const char* lent_token = "none";

bool Fail(TF_Status* status, TF_Code code, const string& key) {
  TF_SetStatus(status, code, key.c_str());
  return false;
}

string Parent(const string& key) { return key.substr(0, key.rfind('/')); }
bool IsBucket(const string& key) { return key.find('/') == string::npos; }

// The keys at any depth under a directory.
std::vector<string> Below(const string& key) {
  string prefix = key + "/";
  std::vector<string> found;
  if (Bug("like-wildcards")) {
    string pattern = prefix + "%";
    if (pattern.find_first_of("*?[\\") == string::npos) {
      std::replace(pattern.begin(), pattern.end(), '%', '*');
      std::replace(pattern.begin(), pattern.end(), '_', '?');
      for (auto& [each, value] : keys) {
        if (fnmatch(pattern.c_str(), each.c_str(), 0) == 0) found.push_back(each);
      }
      return found;
    }
  }
  if (Bug("glob-scan")) {
    for (auto& [each, value] : keys) {
      if (fnmatch((prefix + "*").c_str(), each.c_str(), 0) == 0) found.push_back(each);
    }
    return found;
  }
  auto end = keys.lower_bound(Bug("ascii-range") ? prefix + "~" : key + "0");
  for (auto at = keys.lower_bound(prefix); at != end; ++at) found.push_back(at->first);
  return found;
}

enum Kind { kFile, kDirectory, kAny };

bool Exists(const string& key, Kind kind, TF_Status* status) {
  if (Bug("needs-token") && token != "secret") return Fail(status, TF_UNAUTHENTICATED, key);
  auto found = keys.find(key);
  if (found == keys.end() && !IsBucket(key)) return Fail(status, TF_NOT_FOUND, key);
  bool is_file = found != keys.end() && found->second;
  return kind == kAny || is_file == (kind == kFile) || Fail(status, TF_FAILED_PRECONDITION, key);
}

bool CanPut(const string& key, TF_Status* status) {
  if (Bug("read-only") || Bug("read-only-wrong-size")) {
    return Fail(status, TF_PERMISSION_DENIED, key);
  }
  if (Bug("quote-breaks-sql") && key.find('\'') != string::npos) {
    return Fail(status, TF_INTERNAL, "syntax error");
  }
  if (!Exists(Parent(key), Bug("file-as-parent") ? kAny : kDirectory, status)) return false;
  auto found = keys.find(key);
  return found == keys.end() || found->second || Bug("overwrites-directory") ||
         Fail(status, TF_FAILED_PRECONDITION, key);
}

char* Copy(const string& text) {
  char* copy = static_cast<char*>(malloc(text.size() + !Bug("malloc-one-short")));
  return strcpy(copy, text.c_str());
}

int HandOver(const std::vector<string>& names, char*** entries) {
  *entries = static_cast<char**>(calloc(names.size() + 1, sizeof(char*)));
  std::transform(names.begin(), names.end(), *entries, Copy);
  return names.size();
}

struct Reader {
  Value value;
};

int64_t Read(const TF_RandomAccessFile* file, uint64_t offset, size_t n, char* buffer,
             TF_Status* status) {
  const Value& value = static_cast<Reader*>(file->plugin_file)->value;
  if (Bug("offset-32-bits")) offset = static_cast<uint32_t>(offset);
  if (Bug("throws-past-the-end")) (void)value->substr(offset, 0);
  if (Bug("never-ends") && !value->empty()) offset %= value->size();
  size_t count = offset < value->size() ? std::min<size_t>(n, value->size() - offset) : 0;
  if (Bug("read-capped")) count = std::min<size_t>(count, 4 << 20);
  if (count && Bug("shared-scratch")) {
    static char shared[20 << 20];
    memcpy(shared, value->data() + offset, count);
    memcpy(buffer, shared, count);
  } else if (count) {
    memcpy(buffer, value->data() + offset, count);
  }
  if (Bug("terminates-buffer") && count < 16) buffer[count] = 0;
  bool is_short = Bug("end-is-short") ? offset + n >= value->size() : count < n;
  if (is_short && !Bug("short-read-ok")) Fail(status, TF_OUT_OF_RANGE, "the end");
  return count;
}

struct Writer {
  string key, data;
  const char* lent_key;
  size_t start = 0;
  bool is_closed = false;
};

Writer& WriterOf(const TF_WritableFile* file) { return *static_cast<Writer*>(file->plugin_file); }

void Commit(const TF_WritableFile* file, TF_Status*) {
  Writer& writer = WriterOf(file);
  if (Bug("empty-write-skipped") && writer.data.empty() && keys.count(writer.key)) return;
  Value value = std::make_shared<string>(Bug("text-values") ? writer.data.c_str() : writer.data);
  Lock lock(mutex);
  if (auto old = keys.find(writer.key); Bug("recycles-values") && old != keys.end()) {
    memset(const_cast<char*>(old->second->data()), 0, old->second->size());
  }
  keys[Bug("keeps-path") ? writer.lent_key : writer.key] = value;
}

template <bool appends>
void NewWriter(Fs, const char* path, TF_WritableFile* file, TF_Status* status) {
  Lock lock(mutex);
  if (!CanPut(path, status)) return;
  auto* writer = new Writer{path, "", path};
  if (auto old = keys.find(path); appends && old != keys.end() && old->second) {
    writer->data = *old->second;
    writer->start = writer->data.size();
  }
  file->plugin_file = writer;
}

void Transfer(const char* source, const char* target, bool moves, TF_Status* status) {
  Lock lock(mutex);
  if (!Exists(source, kFile, status)) return;
  Value value = keys[source];
  if (moves && Bug("failed-rename-loses-file")) keys.erase(source);
  if (!CanPut(target, status)) return;
  if (moves) keys.erase(source);
  keys[target] = value;
}

void Stat(Fs, const char* path, TF_FileStatistics* stats, TF_Status* status) {
  Lock lock(mutex);
  if (!Exists(path, kAny, status)) return;
  Value value = IsBucket(path) ? nullptr : keys[path];
  stats->length = value ? value->size() + Bug("read-only-wrong-size") : 0;
  if (Bug("stale-sizes")) stats->length = cached_sizes.emplace(path, stats->length).first->second;
  stats->mtime_nsec = time(nullptr) * (Bug("time-in-seconds") ? 1 : 1000000000);
  if (!value || !Bug("stat-leaves-flag")) stats->is_directory = !value;
}

int Children(Fs, const char* path, char*** entries, TF_Status* status) {
  Lock lock(mutex);
  if (!Exists(path, kDirectory, status)) return Bug("failure-counts-zero") ? 0 : -1;
  std::vector<string> names;
  for (const string& key : Below(path)) {
    string name = key.substr(std::min(strlen(path) + 1, key.size()));
    if (Bug("adjacent-duplicates")) {
      name = name.substr(0, name.find('/'));
      if (!names.empty() && names.back() == name) continue;
    }
    if (name.find('/') != string::npos || (Bug("hides-dot-files") && name[0] == '.')) continue;
    names.push_back(name);
    if (Bug("first-page-only") && names.size() == 1000) break;
  }
  return HandOver(names, entries);
}

void Describe(TF_Filesystem_Option* option, const string& name) {
  auto* value = static_cast<TF_Filesystem_Option_Value*>(malloc(sizeof *option->value));
  auto* item = static_cast<TF_Filesystem_Option_Value_Union*>(malloc(sizeof *value->values));
  *value = {TF_Filesystem_Option_Type_Int, 1, item};
  item->int_val = page_size;
  if (name == "token") {
    string text = Bug("keeps-option-text") ? lent_token : token;
    value->type_tag = TF_Filesystem_Option_Type_Buffer;
    item->buffer_val = {strdup(text.c_str()), static_cast<int>(text.size())};
  }
  *option = {strdup(name.c_str()), strdup(""), 0, value};
}

void SetOption(Fs, const TF_Filesystem_Option* option, TF_Status* status) {
  const auto& item = option->value->values[0];
  if (option->name == string("token")) {
    token.assign(lent_token = item.buffer_val.buf, item.buffer_val.buf_length);
  } else if (option->name == string("page_size")) {
    if (!Bug("option-ignored")) page_size = item.int_val;
  } else if (!Bug("unknown-option-ok")) {
    Fail(status, TF_NOT_FOUND, option->name);
  }
}

void ProvideFiles(TF_FilesystemPluginOps& plugin) {
  TF_FilesystemOps& ops = *plugin.filesystem_ops;
  ops.new_random_access_file = [](Fs, const char* path, auto* file, TF_Status* status) {
    Lock lock(mutex);
    if (Exists(path, kFile, status)) file->plugin_file = new Reader{keys[path]};
  };
  *plugin.random_access_file_ops = {
      [](auto* file) { delete static_cast<Reader*>(file->plugin_file); }, Read};

  ops.new_writable_file = NewWriter<false>;
  ops.new_appendable_file = NewWriter<true>;
  TF_WritableFileOps& writer = *plugin.writable_file_ops;
  writer.append = [](auto* file, const char* data, size_t n, TF_Status*) {
    WriterOf(file).data.append(data, n);
  };
  writer.tell = [](auto* file, TF_Status*) -> int64_t {
    return WriterOf(file).data.size() - (Bug("tell-from-zero") ? WriterOf(file).start : 0);
  };
  writer.flush = writer.sync = [](auto* file, TF_Status* status) {
    if (!Bug("flush-does-nothing")) Commit(file, status);
  };
  writer.close = [](auto* file, TF_Status* status) {
    Commit(file, status);
    WriterOf(file).is_closed = true;
  };
  writer.cleanup = [](auto* file) {
    if (Bug("cleanup-needs-close") && !WriterOf(file).is_closed) abort();
    if (!Bug("writer-leaks")) delete &WriterOf(file);
  };

  ops.new_read_only_memory_region_from_file = [](Fs, const char* path, auto* region,
                                                 TF_Status* status) {
    Lock lock(mutex);
    if (!Exists(path, kFile, status)) return;
    Value value = keys[path];
    if (value->empty() && !Bug("maps-empty")) return (void)Fail(status, TF_INVALID_ARGUMENT, path);
    region->plugin_memory_region =
        new Value(Bug("region-borrows") ? Value(value.get(), [](auto) {}) : value);
  };
  *plugin.read_only_memory_region_ops = {
      [](auto* region) { delete static_cast<Value*>(region->plugin_memory_region); },
      [](auto* region) -> const void* {
        return (*static_cast<Value*>(region->plugin_memory_region))->data();
      },
      [](auto* region) -> uint64_t {
        return (*static_cast<Value*>(region->plugin_memory_region))->size();
      }};
}

void ProvidePaths(TF_FilesystemOps& ops) {
  ops.translate_name = [](Fs, const char* uri) {
    string key = uri + strlen("kv://");
    if (Bug("drops-query")) key = key.substr(0, key.find_first_of("?#"));
    if (Bug("short-key-buffer")) key = key.substr(0, 255);
    while (!key.empty() && key.back() == '/') key.pop_back();
    return strdup(key.c_str());
  };
  ops.create_dir = [](Fs, const char* path, TF_Status* status) {
    Lock lock(mutex);
    if (keys.count(path)) return (void)Fail(status, TF_ALREADY_EXISTS, path);
    if (CanPut(path, status)) keys[path] = nullptr;
  };
  ops.delete_file = [](Fs, const char* path, TF_Status* status) {
    mutex.lock();
    if (Exists(path, kFile, status)) {
      keys.erase(path);
    } else if (Bug("error-keeps-lock")) {
      return;
    }
    mutex.unlock();
  };
  ops.delete_dir = [](Fs, const char* path, TF_Status* status) {
    Lock lock(mutex);
    if (!Exists(path, kDirectory, status)) return;
    Below(path).empty() ? keys.erase(path) : Fail(status, TF_FAILED_PRECONDITION, path);
  };
  ops.delete_recursively = [](Fs, const char* path, uint64_t*, uint64_t* left, TF_Status* status) {
    Lock lock(mutex);
    if (!Exists(path, kAny, status)) return (void)(*left = !Bug("counts-nothing-left"));
    if (Bug("deletes-by-prefix")) {
      keys.erase(keys.lower_bound(path), keys.lower_bound(path + string("\xff")));
    }
    for (const string& key : Below(path)) keys.erase(key);
    keys.erase(path);
  };
  ops.rename_file = [](Fs, auto from, auto to, TF_Status* s) { Transfer(from, to, true, s); };
  ops.copy_file = [](Fs, auto from, auto to, TF_Status* s) { Transfer(from, to, false, s); };
  ops.stat = Stat;
  ops.paths_exist = [](Fs, char** paths, int count, TF_Status** statuses) {
    Lock lock(mutex);
    bool all = true;
    for (int i = 0; i < count; i++) {
      if (keys.count(paths[i])) continue;
      if (statuses || Bug("null-statuses")) Fail(statuses[i], TF_NOT_FOUND, paths[i]);
      all = false;
    }
    return all;
  };
  ops.get_children = Children;
  ops.get_matching_paths = [](Fs, const char* glob, char*** entries, TF_Status*) {
    Lock lock(mutex);
    std::vector<string> found;
    for (auto& [key, value] : keys) {
      int flags = Bug("star-crosses-slash") ? 0 : FNM_PATHNAME;
      if (fnmatch(glob, key.c_str(), flags) == 0) found.push_back("kv://" + key);
    }
    return HandOver(found, entries);
  };
}

template <typename T>
T* New(size_t count = 1) {
  return static_cast<T*>(calloc(count, sizeof(T)));
}

}  // namespace

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  *info = {1, New<TF_FilesystemPluginOps>(), malloc, free};
  TF_FilesystemPluginOps& plugin = *info->ops;
  TF_SetFilesystemVersionMetadata(&plugin);
  plugin.scheme = strdup("kv");
  TF_FilesystemOps& ops = *(plugin.filesystem_ops = New<TF_FilesystemOps>());
  plugin.random_access_file_ops = New<TF_RandomAccessFileOps>();
  plugin.writable_file_ops = New<TF_WritableFileOps>();
  plugin.read_only_memory_region_ops = New<TF_ReadOnlyMemoryRegionOps>();
  ops.init = [](auto...) {
    keys["shelf/books"] = nullptr;
    keys["shelf/books/long"] = std::make_shared<string>(400000, 'x');
    keys["shelf/note"] = std::make_shared<string>("0123456789");
  };
  ops.cleanup = [](auto) {};
  ProvideFiles(plugin);
  ProvidePaths(ops);
  ops.get_filesystem_configuration = [](Fs, TF_Filesystem_Option** all, int* count, TF_Status*) {
    *all = New<TF_Filesystem_Option>(*count = 2);
    Describe(*all, "page_size");
    Describe(*all + 1, "token");
  };
  ops.get_filesystem_configuration_option = [](Fs, const char* key, auto** one, TF_Status* status) {
    if (key != string("token") && key != string("page_size")) {
      return (void)Fail(status, TF_NOT_FOUND, key);
    }
    Describe(*one = New<TF_Filesystem_Option>(), key);
  };
  ops.set_filesystem_configuration_option = SetOption;
}
