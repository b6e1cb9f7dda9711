// Copy rows to where a chunk or a batch has them.

#include <string.h>

#include "kernels.h"

enum { ROWS_AHEAD = 16, BYTES_AHEAD = 512, SHORT_BYTES = 16, CACHE_LINE = 64, PATTERN_BYTES = 64 };

static inline bool lies_within(Stretch stretch, const Bytes *parts, size_t part_count) {
    return (size_t)stretch.part < part_count && (size_t)stretch.start <= parts[stretch.part].count &&
           (size_t)stretch.size <= parts[stretch.part].count - (size_t)stretch.start;
}

// Shuffled rows are not in the cache, and the processor cannot guess which come next.
static inline void prefetch(Stretch stretch, const Bytes *parts, size_t part_count) {
    if (lies_within(stretch, parts, part_count)) {
        const uint8_t *start = parts[stretch.part].at + stretch.start;
        const size_t size = smaller((size_t)stretch.size, BYTES_AHEAD);
        for (size_t place = 0; place < size; place += CACHE_LINE) {
            __builtin_prefetch(start + place);
        }
        __builtin_prefetch(start + size - (size > 0));  // a row seldom starts where a line does
    }
}

int64_t gather(const Bytes *parts, size_t part_count, const Stretch *stretches, size_t count, WritableBytes out) {
    size_t filled = 0;
    for (size_t number = 0; number < count; number++) {
        if (number + ROWS_AHEAD < count) {
            prefetch(stretches[number + ROWS_AHEAD], parts, part_count);
        }
        const Stretch stretch = stretches[number];
        if (!lies_within(stretch, parts, part_count) || (size_t)stretch.size > out.count - filled) {
            return REFUSED;
        }
        const Bytes from = {parts[stretch.part].at + stretch.start, parts[stretch.part].count - (size_t)stretch.start};
        if ((size_t)stretch.size <= SHORT_BYTES && smaller(from.count, out.count - filled) >= SHORT_BYTES) {
            memcpy(out.at + filled, from.at, SHORT_BYTES);  // one instruction. The next rows overwrite the excess
        } else {
            memcpy(out.at + filled, from.at, (size_t)stretch.size);
        }
        filled += (size_t)stretch.size;
    }
    return filled == out.count ? 0 : REFUSED;
}

// Inlined with a constant `item_bytes`, this loop becomes vector instructions.
static inline void widen(Bytes from, uint8_t *restrict to, size_t item_bytes) {
    for (size_t item = 0; item < from.count; item++) {
        const uint64_t value = from.at[item];
        memcpy(to + item * item_bytes, &value, item_bytes);
    }
}

static inline void copy_row(Bytes from, size_t from_item_bytes, uint8_t *to, size_t item_bytes) {
    if (from_item_bytes == item_bytes) {
        memcpy(to, from.at, from.count);
    } else if (item_bytes == 2) {
        widen(from, to, 2);
    } else if (item_bytes == 4) {
        widen(from, to, 4);
    } else {
        widen(from, to, 8);
    }
}

// Whole patterns, of which the last may overlap the one before. Both start at the edge of an item.
static inline void fill(uint8_t *restrict to, size_t count, const uint8_t pattern[restrict PATTERN_BYTES]) {
    if (count < PATTERN_BYTES) {
        memcpy(to, pattern, count);
        return;
    }
    for (size_t place = 0; place + PATTERN_BYTES < count; place += PATTERN_BYTES) {
        memcpy(to + place, pattern, PATTERN_BYTES);
    }
    memcpy(to + count - PATTERN_BYTES, pattern, PATTERN_BYTES);
}

int64_t pad_rows(RaggedRows rows, Positions widths, Bytes padding, WritableBytes out) {
    const size_t item_bytes = padding.count;
    const bool widens = rows.item_bytes == 1 && item_bytes <= sizeof(uint64_t);
    if (item_bytes == 0 || PATTERN_BYTES % item_bytes != 0 || !(widens || rows.item_bytes == item_bytes) ||
        rows.offsets.count != widths.count + 1) {
        return REFUSED;
    }
    uint8_t pattern[PATTERN_BYTES];
    for (size_t place = 0; place < PATTERN_BYTES; place += item_bytes) {
        memcpy(pattern + place, padding.at, item_bytes);
    }
    const size_t items = rows.values.count / rows.item_bytes;
    size_t room = out.count / item_bytes;
    uint8_t *to = out.at;
    for (size_t row = 0; row < widths.count; row++) {
        const size_t start = (size_t)rows.offsets.at[row];
        const size_t stop = (size_t)rows.offsets.at[row + 1];
        const size_t width = (size_t)widths.at[row];
        if (start > stop || stop > items || stop - start > width || width > room) {
            return REFUSED;
        }
        const Bytes values = {rows.values.at + start * rows.item_bytes, (stop - start) * rows.item_bytes};
        copy_row(values, rows.item_bytes, to, item_bytes);
        fill(to + (stop - start) * item_bytes, (width - (stop - start)) * item_bytes, pattern);
        to += width * item_bytes;
        room -= width;
    }
    return to == out.at + out.count ? 0 : REFUSED;
}
