"""Named SQL for the authentication and authorization of every API request."""

from accounts.models import Token, User
from common.db.statements import ModelQuery

SELECT_TOKEN = ModelQuery(
    """
    SELECT {columns} FROM accounts_token token
    JOIN accounts_user token_user ON token_user.id = token.user_id
    WHERE token.digest = %(digest)s
    """,
    token=Token,
    token_user=User,
)

SELECT_ORGANIZATION_ROLE = """
    SELECT role FROM accounts_organizationmember
    WHERE user_id = %(user_id)s AND organization_id = %(organization_id)s
"""
