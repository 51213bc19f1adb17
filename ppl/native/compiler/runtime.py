"""The few functions of Numba's runtime that arrays, lists and sets call. They allocate with C's `malloc`.

Each block of memory has a record, which Numba calls a MemInfo. Numba's own code counts the references in its first
field, and reads the data's address from its fourth. An array's data follows its record. That of a list or a set can
grow, so it is a block of its own, and may come with a function that releases its items.
"""

RUNTIME = """
; The references, whether the data is a block of its own, the function for its items, the data, and its size.
%Record = type { i64, i64, ptr, ptr, i64 }

declare ptr @malloc(i64)
declare ptr @realloc(ptr, i64)
declare void @free(ptr)

define internal ptr @data_field(ptr %record) {
  %field = getelementptr %Record, ptr %record, i64 0, i32 3
  ret ptr %field
}

define ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) {
  %multiple = zext i32 %alignment to i64
  %overhead = add i64 %multiple, 40
  %whole = add i64 %size, %overhead
  %record = call ptr @malloc(i64 %whole)
  %failed = icmp eq ptr %record, null
  br i1 %failed, label %end, label %fill
fill:
  %start = ptrtoint ptr %record to i64
  %latest = add i64 %start, %overhead
  %excess = urem i64 %latest, %multiple
  %offset = sub i64 %overhead, %excess
  %data = getelementptr i8, ptr %record, i64 %offset
  %with_data = insertvalue %Record { i64 1, i64 0, ptr null, ptr null, i64 0 }, ptr %data, 3
  %fields = insertvalue %Record %with_data, i64 %size, 4
  store %Record %fields, ptr %record
  br label %end
end:
  ret ptr %record
}

define ptr @NRT_MemInfo_new_varsize_dtor(i64 %size, ptr %release_items) {
  %record = call ptr @malloc(i64 40)
  %data = call ptr @malloc(i64 %size)
  %no_record = icmp eq ptr %record, null
  %no_data = icmp eq ptr %data, null
  %failed = or i1 %no_record, %no_data
  br i1 %failed, label %undo, label %fill
undo:
  call void @free(ptr %record)
  call void @free(ptr %data)
  ret ptr null
fill:
  %with_items = insertvalue %Record { i64 1, i64 1, ptr null, ptr null, i64 0 }, ptr %release_items, 2
  %fields = insertvalue %Record %with_items, ptr %data, 3
  store %Record %fields, ptr %record
  ret ptr %record
}

define ptr @NRT_MemInfo_varsize_alloc(ptr %record, i64 %size) {
  %field = call ptr @data_field(ptr %record)
  %data = call ptr @malloc(i64 %size)
  store ptr %data, ptr %field
  ret ptr %data
}

define ptr @NRT_MemInfo_varsize_realloc(ptr %record, i64 %size) {
  %field = call ptr @data_field(ptr %record)
  %old = load ptr, ptr %field
  %data = call ptr @realloc(ptr %old, i64 %size)
  store ptr %data, ptr %field
  ret ptr %data
}

define void @NRT_MemInfo_varsize_free(ptr %record, ptr %block) {
  %field = call ptr @data_field(ptr %record)
  %data = load ptr, ptr %field
  %is_current = icmp eq ptr %data, %block
  %left = select i1 %is_current, ptr null, ptr %data
  store ptr %left, ptr %field
  call void @free(ptr %block)
  ret void
}

define void @NRT_MemInfo_call_dtor(ptr %record) {
  %fields = load %Record, ptr %record
  %kind = extractvalue %Record %fields, 1
  %release_items = extractvalue %Record %fields, 2
  %data = extractvalue %Record %fields, 3
  %is_array = icmp eq i64 %kind, 0
  br i1 %is_array, label %end, label %own_block
own_block:
  %is_plain = icmp eq ptr %release_items, null
  br i1 %is_plain, label %block, label %items
items:
  call void %release_items(ptr %data)
  br label %block
block:
  call void @free(ptr %data)
  br label %end
end:
  call void @free(ptr %record)
  ret void
}

; Find the strides of a reshaped array. Numba reshapes only contiguous arrays, and a kernel's are in C's order.
define i32 @numba_attempt_nocopy_reshape(
  i64 %old_rank, ptr %old_shape, ptr %old_strides, i64 %rank, ptr %shape, ptr %strides, i64 %item_size, i32 %order
) {
start:
  br label %test
test:
  %left = phi i64 [ %rank, %start ], [ %axis, %step ]
  %stride = phi i64 [ %item_size, %start ], [ %wider, %step ]
  %is_done = icmp eq i64 %left, 0
  br i1 %is_done, label %end, label %step
step:
  %axis = sub i64 %left, 1
  %stride_field = getelementptr i64, ptr %strides, i64 %axis
  store i64 %stride, ptr %stride_field
  %length_field = getelementptr i64, ptr %shape, i64 %axis
  %length = load i64, ptr %length_field
  %wider = mul i64 %stride, %length
  br label %test
end:
  ret i32 1
}
"""
