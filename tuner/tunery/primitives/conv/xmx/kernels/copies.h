// What the narrow kernels' tiles.h asks of a device, for one with no asynchronous copies.

typedef SHARED_PTR u16* Arena;

#define COPY_AS(type)                                                                              \
  *(SHARED_PTR type*)(shared + offset) = is_inside ? *(GLOBAL const type*)source : (type)0

// Copies 1, 2, 4 or 8 aligned elements. Unless `is_inside`, it writes zeros and reads nothing.
INLINE void start_copy(Arena shared, int offset, GLOBAL const u16* source, const int count,
                       bool is_inside) {
  if (count == 8) COPY_AS(bytes16);
  if (count == 4) COPY_AS(bytes8);
  if (count == 2) COPY_AS(bytes4);
  if (count == 1) COPY_AS(bytes2);
}
