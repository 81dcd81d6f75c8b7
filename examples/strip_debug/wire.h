/* Just enough of the protocol buffer wire format to edit a message without a library. */
#ifndef WIRE_H_
#define WIRE_H_

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

typedef struct {
  const char* data;
  size_t size;
} Bytes;

typedef struct {
  uint64_t number;
  Bytes payload; /* The string or the nested message, if the field is one. */
  Bytes whole;   /* With its tag, ready to be copied. */
} Field;

static inline Bytes bytes_of(const char* text) { return (Bytes){text, strlen(text)}; }

static inline bool bytes_equal(Bytes a, Bytes b) {
  return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static inline bool take_varint(Bytes* input, uint64_t* value) {
  *value = 0;
  for (int shift = 0; shift < 64 && input->size > 0; shift += 7) {
    uint8_t byte = *input->data++;
    input->size--;
    *value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

/* Takes the next field off `message`. If there is none, or it is malformed, takes nothing. */
static inline bool take_field(Bytes* message, Field* field) {
  Bytes rest = *message;
  uint64_t tag, ignored, size = 0;
  if (!take_varint(&rest, &tag)) return false;
  switch (tag & 7) {
    case WIRE_VARINT:
      if (!take_varint(&rest, &ignored)) return false;
      break;
    case WIRE_BYTES:
      if (!take_varint(&rest, &size)) return false;
      break;
    case WIRE_FIXED64:
      size = 8;
      break;
    case WIRE_FIXED32:
      size = 4;
      break;
    default:
      return false;
  }
  if (size > rest.size) return false;
  field->number = tag >> 3;
  field->payload = (Bytes){rest.data, size};
  field->whole = (Bytes){message->data, rest.data + size - message->data};
  *message = (Bytes){rest.data + size, rest.size - size};
  return true;
}

/* The payload of the first field with this number; empty if there is none. */
static inline Bytes find_field(Bytes message, uint64_t number) {
  for (Field field; take_field(&message, &field);) {
    if (field.number == number) return field.payload;
  }
  return bytes_of("");
}

/* The writers return the end of what they wrote. The caller sees that there is room. */
static inline char* put_bytes(char* output, Bytes bytes) {
  memcpy(output, bytes.data, bytes.size);
  return output + bytes.size;
}

static inline char* put_varint(char* output, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *output++ = (char)(value | 0x80);
  *output++ = (char)value;
  return output;
}

static inline char* put_field(char* output, uint64_t number, Bytes payload) {
  output = put_varint(output, number << 3 | WIRE_BYTES);
  return put_bytes(put_varint(output, payload.size), payload);
}

#endif /* WIRE_H_ */
