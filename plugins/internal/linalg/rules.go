package linalg

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

// Rules returns the rules of this package.
func Rules() []sdk.Rule {
	rules := slices.Concat(
		numeric.Rules(inverse, "aten::linalg_inv", "aten::linalg_inv_ex", "aten::inverse"),
		numeric.Rules(solve, "aten::linalg_solve", "aten::linalg_solve_ex", "aten::_linalg_solve_ex"),
		numeric.Rules(solveTriangular, "aten::linalg_solve_triangular"),
		numeric.Rules(triangularSolve, "aten::triangular_solve"),
		numeric.Rules(tensorInverse, "aten::linalg_tensorinv"),
		numeric.Rules(tensorSolve, "aten::linalg_tensorsolve"),

		numeric.Rules(luFactor, "aten::linalg_lu_factor", "aten::linalg_lu_factor_ex", "aten::_lu_with_info"),
		numeric.Rules(luMatrices, "aten::linalg_lu"),
		numeric.Rules(luUnpack, "aten::lu_unpack"),
		numeric.Rules(luSolve, "aten::linalg_lu_solve"),
		numeric.Rules(olderLUSolve, "aten::lu_solve"),
		numeric.Rules(determinant, "aten::det", "aten::linalg_det", "aten::_linalg_det"),
		numeric.Rules(signedLogDeterminant, "aten::slogdet", "aten::linalg_slogdet", "aten::_linalg_slogdet"),
		numeric.Rules(logDeterminant, "aten::logdet"),

		numeric.Rules(cholesky, "aten::linalg_cholesky", "aten::linalg_cholesky_ex"),
		[]sdk.Rule{sdk.Lower("aten::cholesky", cholesky).Schema("(Tensor self, bool upper=False) -> Tensor")}, // of older PyTorch
		numeric.Rules(choleskySolve, "aten::cholesky_solve"),
		numeric.Rules(choleskyInverse, "aten::cholesky_inverse"),

		numeric.Rules(qr, "aten::linalg_qr"),
		numeric.Rules(packedQR, "aten::geqrf"),
		numeric.Rules(householderProduct, "aten::linalg_householder_product", "aten::orgqr"),
		numeric.Rules(timesQ, "aten::ormqr"),

		numeric.Rules(checkErrors, "aten::_linalg_check_errors"),
	)
	for i, rule := range rules {
		rules[i] = rule.Complex()
	}
	return rules
}

func checkErrors(_ *lower.Builder, c lower.Call) []lower.Value {
	c.Ignore("info", "api_name", "is_matrix")
	return nil
}
