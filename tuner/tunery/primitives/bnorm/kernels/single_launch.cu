// One launch that reads the tensor once, as far as it fits on the chip. SPLITS blocks share a
// strip. A thread sums its rows and keeps them: IN_REGISTERS in registers, IN_SHARED in slots of
// shared memory. The blocks then trade their sums, and write the outputs from what they kept. The
// STREAMED rows that don't fit pass through the last few slots. They are summed last and read again
// first, while L2 still holds them.
//
// icb       channels in a strip: wider reads longer runs of memory; narrower needs fewer blocks
//           to agree, and lets a large tensor pass through the chip a few strips at a time
// mv        elements in a vector: narrower ones may divide the layout's runs, and need no edges;
//           on a small tensor they also leave each thread fewer instructions
// fold      points in a row: more fill the lanes of every strip, and leave more sums to trade
// splits    blocks for each strip
// sync      `cluster` trades sums through shared memory, quickly, among at most 16 blocks;
//           `grid` trades them through global memory, among any number, in a cooperative launch
// resident  blocks on each multiprocessor, which divide its registers and shared memory
// regs      rows that a thread keeps in registers
// slots     rows that a thread keeps in shared memory
// evict     1 lets L2 drop first the inputs that won't be read again; 2, the outputs as well

#define TENSORS (FORWARD ? 1 : 2)
#define READS_MASK (!FORWARD && HAS_MASK)
#define SLOT_ROWS (IN_SHARED + STREAMED)
#define FULL_STEPS (IN_REGISTERS + SLOT_ROWS)
// STEP rows lie between one row of a thread and its next. Those left over are shared evenly among
// the blocks, and kept in registers.
#define TAIL_ROWS (ROWS - FULL_STEPS * STEP)
// Rows on their way to the slots at once. As many slots, from RING on, are used in turn.
#define AHEAD MIN(IN_SHARED, MIN(12, MAX(2, 4096 / TENSORS / THREADS / RESIDENT_GROUPS)))
#define RING (IN_SHARED - AHEAD)
#define BATCH 4
// Masks wait in registers, so a loop that loads them is unrolled over every row in flight.
#define SUMMED_BATCH (READS_MASK ? AHEAD : MIN(AHEAD, BATCH))
#define WRITTEN_BATCH (READS_MASK && STREAMED ? AHEAD : BATCH)
// `src1` is needed only by the outputs. Asking L2 for it so many rows early hides its latency, and
// keeps the memory busy while sums are traded.
#define ADDEND_AHEAD (2048 / THREADS / RESIDENT_GROUPS)

typedef CAT(bytes, VEC_BYTES) Raw;

INLINE Item item_load_last(PARAMETERS, INDEX at) {
  if (!EVICT) return item_load(ARGUMENTS, at);
  Item item;
  item.x.raw = __ldcs((const Raw*)(src + at));
#if !FORWARD
  item.other.raw = __ldcs((const Raw*)(diff_dst + at));
#endif
  return item_masked(item, mask_load(ARGUMENTS, at));
}

INLINE void start_copy(Raw* target, const TYPE* source, bool is_last_read) {
  const u32 address = shared_address(target);
#if VEC_BYTES == 16
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  // Given a policy, ptxas 13.0 makes an illegal instruction of an address that ends in adding a
  // uniform register. `blockIdx.y` is zero, which it can't know.
  if (EVICT && is_last_read)
    asm volatile(
        "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(address ^ blockIdx.y),
        "l"(source), "l"(policy)
        : "memory");
  else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(source)
                 : "memory");
#elif VEC_BYTES >= 4 // narrower vectors get no slots
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(source),
               "n"(VEC_BYTES)
               : "memory");
#endif
}

// A thread reads only the slots that it filled, so they need no barrier.
INLINE Raw* slot(u32 row, int tensor) {
  extern __shared__ __align__(16) u8 kept[];
  const u32 number = STREAMED && row >= RING ? RING + (row - RING) % MAX(AHEAD, 1) : row;
  return (Raw*)kept + (number * TENSORS + tensor) * THREADS + THREAD_ID;
}

INLINE bool stays_in_slot(int row) { return !STREAMED || row < RING || row >= SLOT_ROWS - AHEAD; }

// Starts a row on its way to its slots, if there is one, and gives its mask.
INLINE u32 start_row(PARAMETERS, bool exists, int row, INDEX at, bool is_last_read) {
  u32 mask = ALL;
  if (exists) {
    start_copy(slot(row, 0), src + at, is_last_read);
#if !FORWARD
    start_copy(slot(row, 1), diff_dst + at, is_last_read);
#endif
    mask = mask_load(ARGUMENTS, at);
  }
  asm volatile("cp.async.commit_group;");
  return mask;
}

INLINE void await_oldest_row() {
  asm volatile("cp.async.wait_group %0;" ::"n"(MAX(AHEAD, 1) - 1) : "memory");
}

INLINE Item item_from_slots(int row) {
  Item item;
  item.x.raw = *slot(row, 0);
  if (!FORWARD) item.other.raw = *slot(row, 1);
  return item;
}

// Stops the compiler from keeping the unpacked floats of the first pass, at twice the registers.
INLINE Item without_unpacked(Item item) {
  UNROLL for (int i = 0; i < VEC_BYTES / 4; ++i) {
    asm volatile("" : "+r"(item.x.word[i]));
    if (!FORWARD) asm volatile("" : "+r"(item.other.word[i]));
  }
  return item;
}

INLINE void prefetch_addend(PARAMETERS, INDEX at) {
#if FORWARD && HAS_ADD
  asm volatile("prefetch.global.L2 [%0];" ::"l"(src1 + at));
#endif
}

// Where a thread's rows are.
struct Walk {
  INDEX column;
  u32 top;
  bool is_real, has_tail;
  Place steady, tail;

  __device__ Walk(u32 strip, u32 split) {
    column = column_offset(strip);
    top = split * ROW_THREADS + ROW_THREAD;
    is_real = column_is_real(strip);
    steady = place_of(column, top % STEP, 0);
    if (top >= STEP) steady.own = steady.stored = 0;
    const INDEX tail_row = (INDEX)FULL_STEPS * STEP + split * TAIL_SHARE + ROW_THREAD;
    has_tail = TAIL_ROWS > 0 && ROW_THREAD < TAIL_SHARE && tail_row < ROWS;
    tail = place_of(column, has_tail ? tail_row : 0, 1);
  }

  // If a step is whole ragged planes, which all start alike (STEADY), a thread's edges never
  // change, and the threads past STEP stay idle.
  __device__ Place place(INDEX step) const {
#if STEADY
    return {steady.at + ROW_OFFSET(STEP / RUN_VECTORS * step), steady.own, steady.stored};
#else
    return place_of(column, top + STEP * step, 0);
#endif
  }

  // Outputs are written from the slots, last row first, and then from the registers.
  __device__ Place written(int nth) const {
    return place(nth < SLOT_ROWS ? FULL_STEPS - 1 - nth : nth - SLOT_ROWS);
  }

  __device__ void prefetch(PARAMETERS, int nth) const {
    if (nth < FULL_STEPS) prefetch_addend(ARGUMENTS, written(nth).at);
  }
};

INLINE u32 start_first_read(PARAMETERS, const Walk& walk, int row) {
  const INDEX at = walk.place(IN_REGISTERS + row).at;
  return start_row(ARGUMENTS, row < SLOT_ROWS, row, at, stays_in_slot(row));
}

// `masks` comes with those of the rows in flight.
INLINE void sum_slots(PARAMETERS, const Walk& walk, u32* masks, const float* centres, float* sums) {
  NO_UNROLL for (int done = 0; done < SLOT_ROWS; done += SUMMED_BATCH) {
    UNROLL for (int i = 0; i < SUMMED_BATCH; ++i) {
      const int row = done + i;
      if (row >= SLOT_ROWS) break;
      await_oldest_row();
      const Item item = item_masked(item_from_slots(row), masks[i]);
      if (READS_MASK && stays_in_slot(row)) *slot(row, 1) = item.other.raw;
      masks[i] = start_first_read(ARGUMENTS, walk, row + AHEAD);
      item_add(item, walk.place(IN_REGISTERS + row).own, centres, sums);
    }
  }
}

// Every thread of a warp calls this, as neighbours may join their halves of a mask byte.
INLINE void emit(PARAMETERS, Item item, const Coefficients* coefficients, Place place,
                 bool is_real) {
  Output output = item_output(ARGUMENTS, item, coefficients, place);
  if (FORWARD && HAS_MASK && !MERGES_MASK && VEC == 4)
    output.mask |= shuffle_xor(output.mask, 1) << 4;
  if (is_real) output_store(ARGUMENTS, item, output, place);
}

INLINE void write_slots(PARAMETERS, const Walk& walk, const Coefficients* coefficients) {
  u32 masks[WRITTEN_BATCH];
  UNROLL for (int i = 0; i < WRITTEN_BATCH; ++i) masks[i] = ALL;
  NO_UNROLL for (int done = 0; done < SLOT_ROWS; done += WRITTEN_BATCH) {
    Item addends[WRITTEN_BATCH];
    UNROLL for (int i = 0; i < WRITTEN_BATCH; ++i) {
      if (done + i < SLOT_ROWS)
        addends[i] = item_with_addend(ARGUMENTS, {}, walk.written(done + i).at);
    }
    UNROLL for (int i = 0; i < WRITTEN_BATCH; ++i) {
      const int nth = done + i, row = SLOT_ROWS - 1 - nth;
      if (row < 0) break;
      if (STREAMED) await_oldest_row();
      Item item = item_from_slots(row);
      if (FORWARD) item.other = addends[i].other;
      if (STREAMED) {
        item = item_masked(item, masks[i]);
        const INDEX at = walk.place(IN_REGISTERS + row - AHEAD).at;
        masks[i] = start_row(ARGUMENTS, nth < STREAMED, row - AHEAD, at, true);
      }
      walk.prefetch(ARGUMENTS, nth + ADDEND_AHEAD);
      emit(ARGUMENTS, item, coefficients, walk.place(IN_REGISTERS + row), walk.is_real);
    }
  }
}

INLINE void write_held_batch(PARAMETERS, const Walk& walk, const Coefficients* coefficients,
                             const Item* held, int start) {
  Item items[BATCH];
  // Registers have no run-time index, and a loop unrolled over all of them is slow to compile.
  UNROLL for (int row = 0; row < IN_REGISTERS; row += BATCH) {
    if (row != start) continue;
    UNROLL for (int i = 0; i < BATCH; ++i) {
      items[i] = without_unpacked(held[MIN(row + i, IN_REGISTERS - 1)]);
    }
  }
  UNROLL for (int i = 0; i < BATCH; ++i) {
    if (start + i < IN_REGISTERS)
      items[i] = item_with_addend(ARGUMENTS, items[i], walk.place(start + i).at);
  }
  UNROLL for (int i = 0; i < BATCH; ++i) {
    if (start + i >= IN_REGISTERS) break;
    walk.prefetch(ARGUMENTS, SLOT_ROWS + start + i + ADDEND_AHEAD);
    emit(ARGUMENTS, items[i], coefficients, walk.place(start + i), walk.is_real);
  }
}

INLINE void run_strip(PARAMETERS, u32 strip, u32 split, u32 turn) {
  SHARED float shared_centres[STRIP], parts[PART_FLOATS];
  SHARED Coefficients shared_coefficients[STRIP];
  const u32 channel = OWNS_CHANNEL ? strip * STRIP + THREAD_ID : CHANNEL_COPIES;
  Channel loaded = channel_load(ARGUMENTS, channel, 1, split == 0);
  Walk walk(strip, split);

  const INDEX tail_at = safe_offset(walk.tail.at);
  Item held[MAX(IN_REGISTERS, 1)], tail = {};
  if (TAIL_ROWS > 0) tail = item_load_last(ARGUMENTS, tail_at);
  UNROLL for (int i = 0; i < IN_REGISTERS; ++i) held[i] =
      item_load_last(ARGUMENTS, walk.place(i).at);
  u32 masks[MAX(AHEAD, 1)];
  UNROLL for (int i = 0; i < AHEAD; ++i) masks[i] = start_first_read(ARGUMENTS, walk, i);
#if CLUSTER > 1
  open_inbox();
#endif

  float centres[CH], sums[2 * CH] = {};
  // Unless they depend on a barrier, the compiler waits for the samples before every load is
  // started.
  const int zero = __syncthreads_count(false);
  UNROLL for (int i = 0; i < 3; ++i) loaded.samples[i] += zero;
  loaded.centre = first_centre(loaded);
  SHARE_WITH_COLUMNS(shared_centres, loaded.centre, centres);
  if (walk.has_tail)
    item_add(item_mended(ARGUMENTS, tail, walk.tail.at), walk.tail.own, centres, sums);
  UNROLL for (int i = 0; i < IN_REGISTERS; ++i) item_add(held[i], walk.place(i).own, centres, sums);
  sum_slots(ARGUMENTS, walk, masks, centres, sums);

  // Working out the offsets again is cheaper than the registers that would keep them.
  asm volatile("" : "+r"(walk.top));
  if (TAIL_ROWS > 0) prefetch_addend(ARGUMENTS, tail_at);
  UNROLL for (int i = 0; i < ADDEND_AHEAD; ++i) walk.prefetch(ARGUMENTS, i);
  float first, second;
  strip_totals(sums, parts, &first, &second);
#if PEERS > 1
  trade_sums(ARGUMENTS, strip, split, turn, &first, &second);
#endif
  const Coefficients own = channel_finish(ARGUMENTS, channel, loaded, first, second);
  Coefficients coefficients[COEFFICIENTS];
  share_coefficients(shared_coefficients, own, coefficients);

  write_slots(ARGUMENTS, walk, coefficients);
  // The first batch frees the registers that the loop works in.
  write_held_batch(ARGUMENTS, walk, coefficients, held, 0);
  NO_UNROLL for (int start = BATCH; start < IN_REGISTERS; start += BATCH) {
    write_held_batch(ARGUMENTS, walk, coefficients, held, start);
  }
  if (TAIL_ROWS > 0) {
    tail = item_mended(ARGUMENTS, item_with_addend(ARGUMENTS, tail, tail_at), walk.tail.at);
    emit(ARGUMENTS, tail, coefficients, walk.tail, walk.is_real && walk.has_tail);
  }
}

KERNEL {
  clear_mask_padding(ARGUMENTS);
#if CLUSTER == 1 && PEERS > 1
  // Neighbouring blocks take neighbouring strips of the same rows.
  const u32 turn = turns[GROUP_ID];
  NO_UNROLL for (u32 wave = 0; wave < CEIL_DIV(STRIPS, TEAMS); ++wave) {
    const u32 strip = wave * TEAMS + GROUP_ID % TEAMS;
    if (STRIPS % TEAMS == 0 || strip < STRIPS) run_strip(ARGUMENTS, strip, GROUP_ID / TEAMS, turn);
  }
  if (THREAD_ID == 0) turns[GROUP_ID] = 1 - turn;
#else
  run_strip(ARGUMENTS, GROUP_ID / SPLITS, GROUP_ID % SPLITS, 0);
#endif
}
