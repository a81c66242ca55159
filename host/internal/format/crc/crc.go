// Package crc joins the CRC-32 checksums of pieces that were read or written out of order.
//
// A CRC-32 is a polynomial over GF(2), with x^0 in its highest bit. The CRC of A followed by B is
// CRC(A) * x^(bits in B) + CRC(B), modulo the generator polynomial.
package crc

// Generator is a generator polynomial, as package crc32 spells it.
type Generator uint32

// Shift returns x^(8*size), by which a CRC is multiplied when so many bytes follow.
func (g Generator) Shift(size int64) uint32 {
	const one = uint32(1) << 31
	result := one
	for power := one >> 8; size > 0; size, power = size/2, g.Multiply(power, power) {
		if size%2 == 1 {
			result = g.Multiply(result, power)
		}
	}
	return result
}

// Multiply returns the product of two polynomials, modulo g.
func (g Generator) Multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ uint32(g)*(b&1)
	}
	return product
}
