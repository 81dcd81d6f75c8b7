/* The stand-ins for TensorFlow's libraries have a name and a version node, and nothing else. */
typedef int iso_c_forbids_an_empty_file;
