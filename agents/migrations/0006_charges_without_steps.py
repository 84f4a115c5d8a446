from django.db import migrations

# A call that was cut short had a charge and no step. Every charge with a position now has its step.
CLEAR_POSITIONS = """
    UPDATE billing_charge charge SET position = NULL
    WHERE position IS NOT NULL AND NOT EXISTS (
        SELECT FROM agents_step step
        WHERE step.run_id = charge.run_id AND step.position = charge.position
            AND step.kind = 'model'
    )
"""


class Migration(migrations.Migration):
    dependencies = [("agents", "0005_live_logs"), ("billing", "0004_lost_calls")]

    operations = [migrations.RunSQL(CLEAR_POSITIONS, migrations.RunSQL.noop)]
