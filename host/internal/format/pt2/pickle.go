package pt2

import (
	"slices"
	"strings"
)

// object is the outline of something in a pickle. Reading an outline imports nothing and calls nothing:
// a call is only a list of the function's name and its arguments.
type object struct {
	text     string
	number   int64
	children []*object
}

// outliner follows the opcodes of pickle protocol 2 that torch.save uses.
type outliner struct {
	rest   string
	stack  []*object
	marks  []int
	memo   map[int64]*object
	failed bool
}

// outline returns nil for a pickle that it cannot follow. An object that was pickled twice is one pointer.
func outline(pickle string) *object {
	o := &outliner{rest: pickle, memo: map[int64]*object{}}
	for !o.failed {
		opcode := o.take(1)
		if opcode == "." { // STOP
			return o.top()
		}
		o.step(opcode)
	}
	return nil
}

func (o *outliner) step(opcode string) {
	switch opcode {
	case "\x80": // PROTO
		o.take(1)
	case "N", "\x88", "\x89", ")", "]", "}": // NONE, NEWTRUE, NEWFALSE, EMPTY_TUPLE, EMPTY_LIST, EMPTY_DICT
		o.push(&object{})
	case "K": // BININT1
		o.push(&object{number: o.number(1)})
	case "M": // BININT2
		o.push(&object{number: o.number(2)})
	case "J": // BININT
		o.push(&object{number: o.number(4)})
	case "\x8a": // LONG1
		o.push(&object{number: o.number(o.number(1))})
	case "G": // BINFLOAT
		o.push(&object{number: o.number(8)})
	case "X": // BINUNICODE
		o.push(&object{text: o.take(o.number(4))})
	case "c": // GLOBAL
		o.push(&object{text: o.line() + o.line()})
	case "q": // BINPUT
		o.memo[o.number(1)] = o.top()
	case "r": // LONG_BINPUT
		o.memo[o.number(4)] = o.top()
	case "h": // BINGET
		o.push(o.memo[o.number(1)])
	case "j": // LONG_BINGET
		o.push(o.memo[o.number(4)])
	case "(": // MARK
		o.marks = append(o.marks, len(o.stack))
	case "t": // TUPLE
		o.push(&object{children: o.popMarked()})
	case "\x85": // TUPLE1
		o.push(&object{children: o.pop(1)})
	case "\x86", "R", "\x81": // TUPLE2, REDUCE, NEWOBJ
		o.push(&object{children: o.pop(2)})
	case "\x87": // TUPLE3
		o.push(&object{children: o.pop(3)})
	case "a", "b": // APPEND, BUILD
		o.extend(o.pop(1))
	case "s": // SETITEM
		o.extend(o.pop(2))
	case "e", "u": // APPENDS, SETITEMS
		o.extend(o.popMarked())
	case "Q": // BINPERSID leaves the storage's description in place of the storage
	default:
		o.failed = true
	}
}

func (o *outliner) take(size int64) (taken string) {
	if size < 0 || size > int64(len(o.rest)) {
		o.failed = true
		return ""
	}
	taken, o.rest = o.rest[:size], o.rest[size:]
	return taken
}

func (o *outliner) line() string { return o.take(int64(strings.IndexByte(o.rest, '\n')) + 1) }

// number reads an unsigned little-endian integer.
func (o *outliner) number(size int64) (n int64) {
	for _, b := range slices.Backward([]byte(o.take(size))) {
		n = n<<8 | int64(b)
	}
	return n
}

func (o *outliner) push(x *object) {
	o.stack, o.failed = append(o.stack, x), o.failed || x == nil
}

func (o *outliner) top() *object {
	if len(o.stack) == 0 {
		o.failed = true
		return &object{}
	}
	return o.stack[len(o.stack)-1]
}

func (o *outliner) pop(count int) (popped []*object) {
	if count < 0 || count > len(o.stack) {
		o.failed = true
		return nil
	}
	popped, o.stack = slices.Clone(o.stack[len(o.stack)-count:]), o.stack[:len(o.stack)-count]
	return popped
}

func (o *outliner) popMarked() []*object {
	if len(o.marks) == 0 {
		o.failed = true
		return nil
	}
	mark := o.marks[len(o.marks)-1]
	o.marks = o.marks[:len(o.marks)-1]
	return o.pop(len(o.stack) - mark)
}

func (o *outliner) extend(items []*object) {
	container := o.top()
	container.children = append(container.children, items...)
}
