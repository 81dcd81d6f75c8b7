// What the file functions do under the directory that is the input, on a thread of the kernel's.
#include <set>

#include "probe.h"

static std::string Children(const std::string& path) {
  TF_StringStream* stream = TF_GetChildren(path.c_str(), status);
  std::set<std::string> names;
  for (const char* name; TF_StringStreamNext(stream, &name);) names.insert(name);
  TF_StringStreamDone(stream);
  std::string text;
  for (const std::string& name : names) text += name + ",";
  return text;
}

static void UseFiles(void* argument) {
  const std::string root = *static_cast<std::string*>(argument);
#define AT(name) (root + "/" name).c_str()
  TF_WritableFileHandle* file = nullptr;
  TF_FileStatistics found = {-7, -7, false};
  int64_t files = -7, directories = -7;
  std::string names;
  CALL(TF_CreateDir(AT("d"), status));
  CALL(TF_CreateDir(AT("d"), status));
  CALL(TF_CreateDir(AT("d/sub"), status));
  CALL(TF_CreateDir(AT("absent/sub"), status));
  CALL(TF_NewWritableFile(AT("absent/f"), &file, status), file == nullptr);
  CALL(TF_NewWritableFile(AT("d"), &file, status), file == nullptr);
  CALL(TF_NewWritableFile("nowhere://f", &file, status), file == nullptr);
  CALL(TF_FileStat(AT("d/f"), &found, status), found.length);
  CALL(TF_NewWritableFile(AT("d/f"), &file, status));
  CALL(TF_AppendWritableFile(file, "ab\0c", 4, status));
  CALL(TF_AppendWritableFile(file, "", 0, status));
  CALL(TF_FlushWritableFile(file, status));
  CALL(TF_FileStat(AT("d/f"), &found, status), found.length, found.is_directory);
  CALL(TF_AppendWritableFile(file, "de", 2, status));
  CALL(TF_SyncWritableFile(file, status));
  CALL(TF_CloseWritableFile(file, status));
  CALL(TF_FileStat(AT("d/f"), &found, status), found.length);
  VALUE(TF_NowSeconds() - found.mtime_nsec / 1000000000 < 600);
  CALL(TF_FileStat(AT("d"), &found, status), found.is_directory);
  CALL(TF_FileStat(AT("d/f/below"), &found, status));
  CALL(TF_CreateDir(AT("d/f"), status));
  CALL(names = Children(AT("d")), names);
  CALL(names = Children(AT("d/f")), names);
  CALL(names = Children(AT("absent")), names);
  CALL(TF_DeleteDir(AT("d"), status));
  CALL(TF_DeleteDir(AT("d/f"), status));
  CALL(TF_DeleteDir(AT("absent"), status));
  CALL(TF_DeleteFile(AT("d/sub"), status));
  CALL(TF_DeleteFile(AT("absent"), status));
  CALL(TF_DeleteFile(AT("d/f"), status));
  CALL(TF_DeleteRecursively(AT("absent"), &files, &directories, status), files, directories);
  CALL(TF_DeleteRecursively(AT("d"), &files, &directories, status), files, directories);
  CALL(names = Children(root), names);
}

static void AskEnv(void*, Context* c) {
  TF_Tensor* input;
  TF_GetInput(c, 0, &input, status);
  const auto* path = static_cast<TF_TString*>(TF_TensorData(input));
  std::string root(TF_StringGetDataPointer(path), TF_StringGetSize(path));
  TF_DeleteTensor(input);
  TF_ThreadOptions options;
  TF_DefaultThreadOptions(&options);
  Note("thread options", options.stack_size, options.guard_size, options.numa_node);
  TF_JoinThread(TF_StartThread(&options, "probe", UseFiles, &root));
  Give(c, 0);
}

void RegisterEnv() {
  Define("ProbeEnv", {"root: string"}, {"y: float"});
  Add("ProbeEnv", AskEnv);
}
