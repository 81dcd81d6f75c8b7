// A filesystem with nothing but options, built against whichever header HEADER names.
#include HEADER

#include <cstdlib>
#include <cstring>
#include <string>

namespace {

int64_t retries = 3;
double ratio = 0.5;
std::string region = "north";

template <typename T>
T* New(size_t count = 1) {
  return static_cast<T*>(std::calloc(count, sizeof(T)));
}

TF_Filesystem_Option_Value_Union* Describe(TF_Filesystem_Option* option, const char* name,
                                           int tag) {
  option->name = strdup(name);
  option->description = strdup("");
  option->value = New<TF_Filesystem_Option_Value>();
  *option->value = {tag, 1, New<TF_Filesystem_Option_Value_Union>()};
  return option->value->values;
}

void GetOptions(const TF_Filesystem*, TF_Filesystem_Option** result, int* count,
                TF_Status* status) {
  TF_Filesystem_Option* options = *result = New<TF_Filesystem_Option>(*count = 3);
  Describe(&options[0], "retries", TF_Filesystem_Option_Type_Int)->int_val = retries;
  Describe(&options[1], "ratio", TF_Filesystem_Option_Type_Real)->real_val = ratio;
  Describe(&options[2], "region", TF_Filesystem_Option_Type_Buffer)->buffer_val = {
      strdup(region.c_str()), static_cast<int>(region.size())};
  TF_SetStatus(status, TF_OK, "");
}

void SetOption(const TF_Filesystem*, const TF_Filesystem_Option* option, TF_Status* status) {
  const std::string name = option->name;
  const auto& value = option->value->values[0];
  if (name == "retries") {
    retries = value.int_val;
  } else if (name == "ratio") {
    ratio = value.real_val;
  } else if (name == "region") {
    region.assign(value.buffer_val.buf, value.buffer_val.buf_length);
  } else {
    TF_SetStatus(status, TF_NOT_FOUND, "no such option");
  }
}

}  // namespace

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  *info = {1, New<TF_FilesystemPluginOps>(), std::malloc, std::free};
  TF_SetFilesystemVersionMetadata(info->ops);
  info->ops->scheme = strdup("options");
  TF_FilesystemOps* ops = info->ops->filesystem_ops = New<TF_FilesystemOps>();
  ops->init = [](TF_Filesystem*, TF_Status*) {};
  ops->cleanup = [](TF_Filesystem*) {};
  ops->delete_file = [](const TF_Filesystem*, const char*, TF_Status*) { std::abort(); };
  ops->get_filesystem_configuration = GetOptions;
  ops->set_filesystem_configuration_option = SetOption;
}
